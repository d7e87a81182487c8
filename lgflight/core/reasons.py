"""The identifiers of why a command or a flight phase is what it is.

Their values are documented, shown to the operator and stored in logs, so they never change.
"""

from enum import StrEnum


class _Identifier(StrEnum):
    def __repr__(self) -> str:
        """Print as a plain string inside tuples and lists too."""
        return repr(self.value)


class Reason(_Identifier):
    """An entry of `Decision.reasons`."""

    # The proposal was overruled.
    SPEED_LIMIT = "speed"
    OBSTACLE = "obstacle"
    FENCE = "fence"
    UNKNOWN_SPACE = "unseen"
    DYNAMIC_OBSTACLE = "mover"
    LIFEGUARD = "lifeguard"
    STANDOFF = "keep_away"
    NO_SAFER_COMMAND = "no_better"  # with others: the proposal was sent in spite of them

    # Advisory: see ADVISORY_REASONS.
    APPROACH = "approach"
    BLOCKED = "blocked"
    DETOUR = "detour"
    ALTITUDE_HOLD = "levelled"
    ALIGNING = "lining_up"
    PREDICTING = "predicting"
    SEARCHING = "searching"

    # The pilot holds because it has no leg or no target.
    NO_LEG = "no_leg"
    ARRIVED = "arrived"
    ABORTED = "halted"
    NO_PATH = "no_way"
    ESTIMATOR_RESET = "estimator_reset"
    NO_TARGET = "no_target"
    TARGET_LOST = "target_lost"

    # The pilot holds because an input is invalid, or it raised an exception.
    STALE_SCAN = "stale_scan"
    STALE_STATE = "stale_state"
    PARTIAL_SCAN = "partial_scan"
    BLIND_LIDAR = "blind"
    STALE_IMAGE = "stale_picture"
    BLIND_CAMERA = "blind_camera"
    INVALID_STATE = "invalid_state"
    ERROR = "error"


class Fault(_Identifier):
    """Why the flight loop pauses, holds or releases the vehicle against the operator's intent."""

    # Transient: the mission resumes if the fault clears.
    LINK_LATE = "the link is late"
    LIDAR_SILENT = "the lidar is silent"
    LIDAR_PACKET_LOSS = "lidar packets are lost"
    LIDAR_BLIND = "the lidar is blind"
    CAMERA_SILENT = "the camera is silent"
    CAMERA_BLIND = "the camera is covered or stuck"

    # Persistent: the mission ends, and the vehicle holds.
    POLICY_ERROR = "the policy failed"
    BATTERY_LOW = "the battery is low"
    ESTIMATOR_RESET = "the estimate jumped"
    POSITION_UNCERTAIN = "the position is uncertain"
    HOME_MOVED = "home has moved"
    GEOFENCE_BREACH = "outside the geofence"
    NO_PATH = "no way to the goal"
    TARGET_LOST = "the target is lost"

    # Fatal: the vehicle is released.
    INVALID_STATE = "the estimate is invalid"
    UPLINK_LOST = "PX4 does not hear us"
    RUNAWAY = "commands are not followed"
    SETPOINTS_LATE = "commands were late"
    FAILSAFE = "PX4's failsafe took over"


class PhaseReason(_Identifier):
    """Why the flight loop is in its phase, when there is no fault."""

    STARTING = "starting"
    LEAVE_OFFBOARD = "leave Offboard first"
    TAKE_OFF = "take off first"
    GETTING_READY = "getting ready"
    SELECT_OFFBOARD = "select Offboard"
    ON_ROUTE = "on the route"
    ARRIVED = "arrived"
    OPERATOR_TAKEOVER = "the pilot took over"
    ON_GROUND = "on the ground"
    QUIT_REQUESTED = "told to quit"


# These describe what the pilot is doing, and do not count as overruling the policy.
ADVISORY_REASONS = frozenset(
    {
        Reason.APPROACH,
        Reason.BLOCKED,
        Reason.DETOUR,
        Reason.ALTITUDE_HOLD,
        Reason.ALIGNING,
        Reason.PREDICTING,
        Reason.SEARCHING,
    }
)
SENSOR_FAULTS: dict[str, Fault] = {
    Reason.STALE_SCAN: Fault.LIDAR_SILENT,
    Reason.STALE_STATE: Fault.LINK_LATE,
    Reason.PARTIAL_SCAN: Fault.LIDAR_PACKET_LOSS,
    Reason.BLIND_LIDAR: Fault.LIDAR_BLIND,
    Reason.STALE_IMAGE: Fault.CAMERA_SILENT,
    Reason.BLIND_CAMERA: Fault.CAMERA_BLIND,
}
