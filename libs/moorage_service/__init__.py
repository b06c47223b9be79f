"""What every service needs: logging, a clock, retrying, and shutdown."""
