"""The moves that a call may make. The machine refuses any other."""

from toolbridge.records.state import Stage

ENDED = {Stage.RELEASING, Stage.DONE}
DOUBTED = {Stage.RECONCILING, Stage.IN_DOUBT}

TRANSITIONS = {
    Stage.PLANNED: {Stage.SHARING, Stage.CLAIMING, Stage.REVIEWING, Stage.READY, *DOUBTED, *ENDED},
    Stage.SHARING: {Stage.PLANNED, *ENDED},
    Stage.CLAIMING: {Stage.REVIEWING, Stage.READY, *DOUBTED, *ENDED},
    Stage.REVIEWING: {Stage.AWAITING_APPROVAL, Stage.READY, *DOUBTED, *ENDED},
    Stage.AWAITING_APPROVAL: {Stage.REVIEWING_EDIT, Stage.SHARING, Stage.READY, *DOUBTED, *ENDED},
    Stage.REVIEWING_EDIT: {Stage.CLAIMING_EDIT, Stage.AWAITING_APPROVAL},
    Stage.CLAIMING_EDIT: {Stage.AWAITING_APPROVAL},
    Stage.READY: {Stage.MARKING, Stage.RUNNING, *DOUBTED, *ENDED},
    Stage.MARKING: {Stage.READY, *DOUBTED, *ENDED},
    Stage.RUNNING: {Stage.READY, Stage.REVIEWING, *DOUBTED, *ENDED},
    Stage.RECONCILING: {Stage.SETTLING, Stage.IN_DOUBT, Stage.PLANNED, Stage.READY, *ENDED},
    Stage.SETTLING: {Stage.RECONCILING, Stage.READY, *ENDED},
    Stage.IN_DOUBT: {Stage.WAITING_OUT, Stage.PLANNED, Stage.READY, *ENDED},
    Stage.WAITING_OUT: {Stage.PLANNED, Stage.READY, *ENDED},
    Stage.RELEASING: {Stage.DONE},
}
