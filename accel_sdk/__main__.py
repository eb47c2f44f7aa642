"""`python -m accel_sdk`, for where `accel` is not on the path."""

from accel_sdk.cli import main

if __name__ == "__main__":
    main()
