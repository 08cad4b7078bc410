"""What an operator is told of a study's given model, and of its publication table."""

from sitecal_client.external.supplied import declared
from sitecal_client.folder import Policy, SiteFolder, SiteSettings
from sitecal_client.ledger import Ledger
from sitecal_shared.errors import SitecalError
from sitecal_shared.protocol.proposal import Proposal
from sitecal_shared.protocol.publication import PublishTable
from sitecal_shared.publication.layout import Layout
from sitecal_shared.publication.rows import METRIC_NAMES
from sitecal_shared.settings.images import BackboneSettings
from sitecal_shared.settings.publication import Part


def about_model(folder: SiteFolder, settings: SiteSettings, proposal: Proposal) -> tuple[str, ...]:
    """Empty for a study that trains a head on embeddings."""
    unmarked = "Patients whom the split column marks train or tune neither calibrate nor test it."
    if locked := proposal.study.model.locked:
        try:
            source = f"come from {declared(settings, locked).probabilities or settings.cases}."
        except SitecalError as error:
            source = f"are not declared yet. {error}"
        return (
            f"{locked}, from another tool. Nothing is trained.",
            f"Its probabilities {source}",
            unmarked,
        )
    if not (model := proposal.model):
        return _about_backbone(backbone) if (backbone := proposal.study.model.backbone) else ()
    took_part = folder.study(model.study_id).splits.exists()
    return (
        f"That of {model.study_name!r} (study {model.study_id}), trained by "
        f"{', '.join(model.trained_by)}. Nothing is trained again.",
        f"Its SHA-256 is {model.sha256}. This site refuses any other.",
        unmarked,
        *["This site took part, and leaves out those who trained or tuned it then."] * took_part,
    )


def about_publication(folder: SiteFolder, policy: Policy, proposal: Proposal) -> tuple[str, ...]:
    """Empty for a study without a table."""
    if proposal.study.publication is None:
        return ()
    layout = Layout.of(proposal.study)
    asked = layout.settings
    who, smallest = f"{asked.population} patients", policy.published_cell(asked)
    lines: list[tuple[Part, str]] = []
    if asked.flow:
        lines.append(("flow", f"Exact counts of patients: listed; {'; '.join(layout.flow)}."))
    for block in layout.blocks:
        by = f"by {block.group or 'diagnosis'}: {'; '.join(block.levels)}"
        lines.append((block.part, f"Exact counts of {who} {by}."))
    if asked.metrics:
        metrics = "; ".join(METRIC_NAMES[metric] for metric in asked.metrics)
        lines.append(("metrics", f"On {who}, with 95% intervals: {metrics}."))
    if "auroc" in asked.metrics:
        lines.append(("metrics", "Whether the AUROC leaves out any small class, but not which."))
    shown = [
        line if part in policy.published_parts else f"Refused by this site's policy: {line}"
        for part, line in lines
    ]
    shown.append(
        f"A count under {smallest} is merged or withheld, and each rate is given as a range, so "
        "that its count cannot be worked out."
        if smallest > 1
        else "Nothing is merged: a count may be of one patient, and each rate gives its count away."
    )
    sent = (entry.disclosure for entry in Ledger(folder.ledger).entries)
    if any(d.step == PublishTable.name and d.study_id != proposal.id for d in sent):
        shown.append(
            "This site has published a table before. If its patients or groups now differ by only "
            "a few, subtracting the two tables reveals those few."
        )
    return tuple(shown)


def _about_backbone(backbone: BackboneSettings) -> tuple[str, ...]:
    start = "from scratch"
    if backbone.sha256:
        start = f"from this site's own copy of the weights with SHA-256 {backbone.sha256}"
    return (
        f"{backbone.name}, from this site's own timm, is trained on its pixels, {start}.",
        "Its weights are summed with the running means and variances of its layers. Where a sum "
        "below speaks of embeddings, they are twelve figures for each image's stain and texture.",
    )
