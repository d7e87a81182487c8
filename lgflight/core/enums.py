"""The values of command-line choices. This imports nothing heavy, so that `--help` stays quick."""

from enum import StrEnum


class TargetMotion(StrEnum):
    RANDOM = "random"
    SINUSOIDAL = "sinusoidal"
    EVASIVE = "evasive"


class WorldType(StrEnum):
    STATIC = "static"
    DENSE = "dense"
    DYNAMIC = "dynamic"
    DEADEND = "deadend"


class DisturbanceName(StrEnum):
    GUSTS = "gusts"
    DELAY = "delay"
    LOST_SCANS = "lost-scans"
    SLOW = "slow"
    DRIFT = "drift"


class Device(StrEnum):
    CPU = "cpu"
    CUDA = "cuda"


class Backend(StrEnum):
    FAST = "fast"
    EMBEDDED = "embedded"
    PX4 = "px4"
    GAZEBO = "gazebo"
