"""What a site, and each of its patients, does in a study."""

from enum import StrEnum

FEWEST_TO_TRAIN = 40
SHARES = (0.5, 0.15)  # of a training site's patients, to train and to tune
CALIBRATING_SHARE = 1 - sum(SHARES)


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
    ASIDE = "aside"  # left out, so that subtracting two studies reveals no forgotten patient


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
