from sitecal_client.models.poolings import POOLINGS

# The others read pixels, and are tested with their tasks.
OF_EMBEDDINGS = [name for name in POOLINGS if name not in ("tile", "decoder")]
