"""`sitecal site run`, ending with the demo that started it, however that ends."""

from sitecal.cli.main import main
from sitecal.simulation.lifeline import end_with_parent

if __name__ == "__main__":
    end_with_parent()
    main()
