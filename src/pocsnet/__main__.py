"""`python -m pocsnet`, which is how torchrun starts training."""

from pocsnet.cli import main

if __name__ == "__main__":
    main()
