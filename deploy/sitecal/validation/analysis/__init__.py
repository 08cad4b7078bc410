"""From stored runs to figures with intervals. Nothing here trains, or imports torch."""
