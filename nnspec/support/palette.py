"""The colours of every plot and page."""

# Petroff's ten colours ("Accessible color sequences for data visualization", 2021), in an order
# that puts the darker ones first.
PALETTE = (
    *("#3f90da", "#e76300", "#832db6", "#b9ac70", "#717581"),
    *("#bd1f01", "#ffa90e", "#92dadd", "#a96b59", "#94a4a2"),
)
BLUE, ORANGE, RED = PALETTE[0], PALETTE[1], PALETTE[5]
WHITE, PALE, GREY, SLATE, INK = "#ffffff", "#e8ebef", "#98a0aa", "#5c6670", "#1f2630"
