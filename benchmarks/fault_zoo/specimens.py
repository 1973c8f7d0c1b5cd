"""What is in the zoo, in two halves: thresholds are set on the first, and the second is reported."""

from benchmarks.fault_zoo.clean import smolvlm_clean, toy_clean
from benchmarks.fault_zoo.planting import (
    Specimen,
)
from benchmarks.fault_zoo.smolvlm_faults import smolvlm_faults
from benchmarks.fault_zoo.toy_faults import toy_faults
from vlmdiff.runtime.backend import Vocabulary


def specimens(model: str, vocabulary: Vocabulary, half: int) -> list[Specimen]:
    if model == "toy":
        return toy_faults(vocabulary)[half] + toy_clean()[half]
    return smolvlm_faults(vocabulary)[half] + smolvlm_clean()[half]
