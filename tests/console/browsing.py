"""What a person does on a page."""

PHONE = {"width": 390, "height": 740}


def card_of(page, run):
    return page.get_by_role("article").filter(has_text=run.id)


async def press(within, name):
    await within.get_by_role("button", name=name, exact=True).click()


async def confirm(page):
    await page.locator("dialog[open] [type=submit]").click()


def dialog_of(page):
    return page.locator("dialog[open]")


async def confirm_edit(page):
    await press(page, "Preview changes")
    await press(page, "Approve with changes")
