// The edit form's fields: which were touched, and to what.

// A control is touched if it differs from what the server drew; what the browser made of that is irrelevant.
function touched(control) {
  if (!control) return false;
  if (control.type !== "select-one") return control.value !== control.defaultValue;
  return control.selectedIndex !== Math.max([...control.options].findIndex((option) => option.defaultSelected), 0);
}

function changeOf(field) {
  const [control, mode] = [field.querySelector("[data-value]"), field.querySelector("[data-mode]")];
  const asValue = !mode || mode.value === "value";
  if (!(touched(mode) || (asValue && touched(control)))) return null;
  const written_as = asValue ? field.dataset.writtenAs : mode.value;
  return { path: JSON.parse(field.dataset.path), written_as, value: control.value };
}

export const changesIn = (form) => [...form.querySelectorAll(".field")].map(changeOf).filter(Boolean);

document.addEventListener("input", ({ target }) => {
  const field = target.closest(".field");
  if (!field) return;
  const mode = field.querySelector("[data-mode]");
  if (mode && target !== mode) mode.value = "value";
  field.classList.toggle("changed", changeOf(field) !== null);
});

document.addEventListener("reset", ({ target }) => {
  for (const field of target.querySelectorAll(".field")) field.classList.remove("changed");
});
