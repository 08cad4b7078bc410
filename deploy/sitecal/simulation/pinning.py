"""A simulation fetches and pins a backbone's pretrained weights by itself."""

from typing import Any

from sitecal_shared.settings_file import with_changes


def with_backbone_pinned(settings: dict[str, Any]) -> dict[str, Any]:
    model = settings.get("model")
    backbone = model.get("backbone") if isinstance(model, dict) else None
    if not isinstance(backbone, dict) or backbone.get("sha256"):
        return settings
    if "." not in (name := str(backbone.get("name"))):
        return settings
    from sitecal_client.pixels.pinning import pin  # timm takes seconds to import

    return with_changes(settings, {"model.backbone.sha256": pin(name)})
