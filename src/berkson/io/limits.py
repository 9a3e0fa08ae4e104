"""Input size limits. Each is far above realistic use, and exists so that invalid input fails quickly."""

MAX_LINE_LENGTH = 8_000_000  # characters: enough for MAX_COLUMNS numbers at full precision
MAX_COLUMNS = 100_000
MAX_LEVELS = 100_000  # per column
MAX_CLASSES = 1_000
MAX_LIBSVM_INDEX = 2**31 - 1
