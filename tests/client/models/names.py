from sitecal_shared.settings.heads import HEADS
from sitecal_shared.settings.model import PIXEL_HEADS

# The others read pixels, and are tested with their tasks.
OF_EMBEDDINGS = [name for name in HEADS if name not in (*PIXEL_HEADS, "external")]
