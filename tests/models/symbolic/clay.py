"""Two published equations from the clay paper, for the strength of hydrothermally solidified clay."""

EQUATION_9 = (
    "1.11089208030304 * w * dd + 0.000510080180776197 * co * temp * time * dd - 4.44924241783918"
    " - 0.0056680093274089 * w * time^2 - 0.0317514507890288 * dd * w^2 - 9.79976612993958e-6 * temp * time * co^2"
)
EQUATION_11 = (
    "-4.36376 + 36.7767 * max(0, dd - 1.1) + 1.25535 * max(0, time - 9) - 1.97078 * max(0, 9 - time)"
    " + 1.0262 * max(0, w - 20) - 0.506078 * max(0, 20 - w) - 0.585456 * max(0, 35 - co)"
    " + 0.184293 * max(0, temp - 60) - 2.03774 * max(0, w - 15) - 0.212292 * max(0, co - 45)"
)
RANGES = {"co": (10, 60), "w": (5, 30), "temp": (20, 220), "time": (1, 18), "dd": (0.9, 1.7)}
KNOTS = {("dd", 1.1), ("time", 9), ("w", 20), ("w", 15), ("co", 35), ("co", 45), ("temp", 60)}
