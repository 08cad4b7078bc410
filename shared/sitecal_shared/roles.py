"""What a site, and each of its patients, does in a study."""

from enum import StrEnum

FEWEST_TO_TRAIN = 40
CALIBRATING_SHARE = 0.35  # of a training site's patients


class Role(StrEnum):
    TRAIN = "train"
    CALIBRATE = "calibrate"
    PREDICT = "predict"


class Split(StrEnum):
    TRAIN = "train"
    TUNE = "tune"
    CALIBRATE = "calibrate"
    TEST = "test"
    PREDICT = "predict"  # unlabelled, or at a site too small to calibrate


class AdaptationVerdict(StrEnum):
    APPLIED = "applied"
    ROLLED_BACK = "rolled back"
    SHADOW = "shadow"  # no evidence either way, so not applied
    UNAVAILABLE = "unavailable"
    OFF = "off"


class DriftStatus(StrEnum):
    NO_ALARM = "no alarm"
    ALARM = "alarm"
    NOT_MONITORED = "not monitored"
    WITHHELD = "withheld"  # by the site's policy, or because it has since declined the study
