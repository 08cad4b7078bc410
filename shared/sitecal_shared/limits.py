"""Sizes beyond which input is refused. Each is set above real use."""

MAX_SITES = 200
MAX_CLASSES = 256
MAX_GROUPS = 16
MAX_GROUP_LEVELS = 64
MAX_TABLE_ROWS = 2_000_000
MAX_TABLE_COLUMNS = 50_000  # some case tables have one for each gene
MAX_LINE_CHARACTERS = 4_000_000  # in a text table
MAX_UNPACKED_BYTES = 1_000_000_000  # of a workbook, a zipped table, or Parquet's text
MAX_FOLDS = 1_000
MAX_BAG_TILES = 1_000_000
MAX_SEQUENCE_TILES = 150_000  # in a bag, for a head whose tiles attend to each other
MAX_WIDTH = 8_192
MAX_GRID_TILES = 4_000_000  # in a slide's scanned area, tissue or not
MAX_READ_PIXELS = 4_096  # across one tile, as read from its slide
MAX_PATCH_PIXELS = 2_048
MAX_REGION_PIXELS = 8_192  # across an image to be segmented
MAX_SETTINGS_BYTES = 1_000_000
MAX_SETTINGS_DEPTH = 16  # of tables and lists within each other
