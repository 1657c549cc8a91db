"""Specimen shapes and sizes, and the relative strengths of the standard ones."""

from typing import NamedTuple

STANDARD_SIZES = (100, 150)  # mm
SIZE_TOLERANCE = 0.02  # so that 4 in is 100 mm
MIXED_SHAPE = "mixed"

# Each standard specimen's compressive strength over that of a 150 mm cube of the same concrete. A 100 mm cube × 0.97
# is a 150 mm one, a 150 × 300 mm cylinder is 0.8 of that, and a 100 × 200 mm cylinder reads 4 % over the larger one.
RELATIVE_STRENGTHS = {"cube_150": 1.0, "cube_100": 1 / 0.97, "cylinder_150": 0.8, "cylinder_100": 0.8 * 1.04}


class Specimen(NamedTuple):
    shape: str
    dimensions: tuple[float, ...] = ()  # mm, ascending; empty if unknown

    @classmethod
    def from_name(cls, name: str) -> "Specimen":
        """Parse a name such as "cube_150" into a specimen shape and a size in mm."""
        shape, size = name.split("_")
        return cls(shape, (float(size),))

    @property
    def standard_name(self) -> str | None:
        """The standard specimen it matches, such as "cube_150", or None. An unknown size is taken as 150 mm."""
        if self.shape not in ("cube", "cylinder"):
            return None
        size, *other_dimensions = self.dimensions or (150,)
        aspect_ratio = 1 if self.shape == "cube" else 2
        if other_dimensions and not is_within_tolerance(other_dimensions[-1], aspect_ratio * size, SIZE_TOLERANCE):
            return None
        matches = [standard for standard in STANDARD_SIZES if is_within_tolerance(size, standard, SIZE_TOLERANCE)]
        return f"{self.shape}_{matches[0]}" if matches else None

    @property
    def label(self) -> str:
        """A plural description, such as "150 mm cubes"."""
        if self.shape == MIXED_SHAPE:
            return "specimens of several types"
        dimensions = self.dimensions
        if dimensions and (name := self.standard_name):
            size = Specimen.from_name(name).dimensions[0]
            dimensions = (size,) if self.shape == "cube" else (size, 2 * size)
        size_text = " × ".join(f"{length:.3g}" for length in dimensions)
        return f"{size_text} mm {self.shape}s" if dimensions else f"{self.shape}s"

    def is_compatible(self, other: "Specimen") -> bool:
        """Return whether two specimen descriptions agree in shape and size. An unknown size agrees with any."""
        if self.shape != other.shape or not (self.dimensions and other.dimensions):
            return self.shape == other.shape
        return self.label == other.label


def is_within_tolerance(value: float, reference: float, tolerance: float) -> bool:
    """Return whether `value` differs from `reference` by at most the fraction `tolerance` of `reference`."""
    return abs(value - reference) <= tolerance * reference
