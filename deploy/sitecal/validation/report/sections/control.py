"""With labels shuffled, is there nothing to find?"""

from sitecal.validation.analysis.findings import OWN, Findings
from sitecal.validation.report.blocks import Section
from sitecal.validation.report.standing import Standing, hospitals_by_standing
from sitecal.validation.report.wording import phrase
from sitecal_shared.names import in_words


def control(findings: Findings) -> Section | None:
    key = findings.reference.but(metric="auroc")
    if not findings.plan.design.shuffle_labels or not (auroc := findings.get(key)):
        return None
    sets = (key.but(rule=OWN, alpha=alpha) for alpha in findings.alphas)
    failing = [site for at in sets for site in hospitals_by_standing(findings, at)[Standing.FAILS]]
    learnt, shown = auroc.is_above(0.5), phrase(findings, key)
    if auroc.interval is None or auroc.is_thin:
        verdict = "Too few patients to tell."
    else:
        verdict = "No: look for a leak." if learnt or failing else "Yes."
    answer = (
        f"{verdict} The AUROC is {shown}, {'' if learnt else 'not '}clearly above chance, and "
        f"sites’ own thresholds fail at {in_words(list(dict.fromkeys(failing))) or 'no hospital'}."
    )
    return Section("control", "Does this control pass?", [answer])
