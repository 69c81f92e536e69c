"""The options that take one of a few words. The command's help shows them, so this imports nothing."""

CHOICES = {
    "feed": ("auto", "raw", "fields"),
    "nan": ("fail", "allow"),
    "engine": ("auto", "tensorflow", "openvino"),
    "precision": ("float32", "bfloat16"),
    "image_fit": ("stretch", "crop", "pad"),
    "image_resample": ("bilinear", "nearest", "bicubic", "area"),
    "image_orientation": ("exif", "stored"),
}
"""The first of each is the command's default, and must be the one in ModelOptions too."""
