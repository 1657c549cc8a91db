"""Spec sections of the model types that produce a printable equation."""

from typing import Annotated, Any, Literal, Self, get_args

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo, field_validator, model_validator

from matdesign.config.base import OneOrMore, SpecSection, as_list
from matdesign.config.expressions.parse import parse_expression
from matdesign.config.expressions.tree import OPERATIONS, Name, Operation, list_category_tests, list_names
from matdesign.config.names import NumericInputName, SymbolTable, check_name_defined, check_plain_expression
from matdesign.config.pipeline import ModelSettings
from matdesign.errors import format_list

EquationFamily = Literal["linear", "polynomial", "created", "hinges", "genes"]
UnitInterval = Annotated[float, Field(ge=0, le=1)]
RelativeChanges = Annotated[list[Annotated[float, Field(ge=-1)]], Field(min_length=1), OneOrMore]

ARITHMETIC_OPERATIONS: list[Operation] = ["add", "subtract", "multiply", "multiply", "divide"]
NONLINEAR_OPERATIONS = [name for name in OPERATIONS if name not in (*ARITHMETIC_OPERATIONS, "square", "sqrt")]
DEFAULT_OPERATIONS = 3 * ARITHMETIC_OPERATIONS + NONLINEAR_OPERATIONS
DEFAULT_TRANSFORMS = ["x^2", "x^3", "x^5", "sqrt(x)", "1/x", "log(x)", "exp(x)", "sin(x)", "cos(x)", "tanh(x)"]
ALL_OUTPUTS_KEY = "*"


def _check_transform(source: str) -> str:
    """Return the text of a feature transform, or raise ValueError unless it is a numeric function of x alone."""
    if list_names(parse_expression(source)) != [Name("x")] or list_category_tests(parse_expression(source)):
        raise ValueError(f'"{source}" must be a function of the number x alone, such as "log(1 + x)".')
    return source


class CreatorSettings(SpecSection):
    """The options for creating variables from transforms, shared by SVCM, RSVCM and HCVCM."""

    transforms: Annotated[list[Annotated[str, AfterValidator(_check_transform)]], OneOrMore] = DEFAULT_TRANSFORMS
    """Functions of x that create new variables. x is an existing variable divided by its largest absolute value."""
    generations: int = Field(2, ge=1, le=4)
    """How many times the transforms are applied, each time to the variables kept from the previous generation."""
    max_variables: int = Field(20, ge=1, le=200)
    """The maximum number of created variables to keep."""


class ThresholdSettings(CreatorSettings):
    shifts: RelativeChanges = Field([0, -0.1, 0.1, -0.2, 0.2, -0.3, 0.3])
    """Relative changes to try on the threshold, which is the inputs' mean R². Inner cross-validation picks one."""


class IndependenceSettings(CreatorSettings):
    generations: int = Field(1, ge=1, le=4)
    """How many times the transforms are applied, each time to the variables kept from the previous generation."""


class GepSettings(SpecSection):
    functions: Annotated[list[Operation], Field(min_length=1), OneOrMore] = DEFAULT_OPERATIONS
    """The operations that genes are built from. An operation that is listed twice is drawn twice as often."""
    population: int = Field(100, ge=4, le=10_000)
    """The number of chromosomes in each generation."""
    head: int = Field(5, ge=2, le=20)
    """The length of a gene's head, which is the maximum number of functions in the gene."""
    genes: int = Field(5, ge=1, le=20)
    """The number of genes in a chromosome. They are combined in a weighted sum, fitted by least squares."""
    evaluations: int = Field(20_000, ge=1)
    """How many chromosomes are scored for each output."""
    mutation: UnitInterval = 0.04
    """The probability that each symbol mutates."""
    transposition: UnitInterval = 0.1
    """The probability of each of the three kinds: insertion, root and gene."""
    recombination: UnitInterval = 0.2
    """The probability of each of the three kinds: one-point, two-point and gene."""
    parsimony: float = Field(0.5, ge=0)
    """The penalty for each symbol, as a fraction of BIC's penalty for a parameter. With 0, fitness is plain RRSE."""


class SvcmSpec(CreatorSettings, ModelSettings):
    """Regression on the inputs and on transforms of them that correlate strongly with the output."""

    type: Literal["svcm"] = "svcm"
    threshold: UnitInterval = 0.5
    """The R² with the output that a created variable must exceed."""


class RsvcmSpec(ThresholdSettings, ModelSettings):
    """SVCM with its threshold set near the inputs' own mean R²."""

    type: Literal["rsvcm"] = "rsvcm"


class HcvcmSpec(IndependenceSettings, ModelSettings):
    """Regression on transforms that correlate more with the output, and less with each other, than the inputs."""

    type: Literal["hcvcm"] = "hcvcm"


class GepSpec(GepSettings, ModelSettings):
    """Gene expression programming."""

    type: Literal["gep"] = "gep"


class SvcmGepSpec(ThresholdSettings, GepSettings, ModelSettings):
    """GEP on the variables of RSVCM."""

    type: Literal["svcm_gep"] = "svcm_gep"


class HcvcmGepSpec(IndependenceSettings, GepSettings, ModelSettings):
    """GEP on the variables of HCVCM."""

    type: Literal["hcvcm_gep"] = "hcvcm_gep"


class MarsSpec(ModelSettings):
    """Multivariate adaptive regression splines."""

    type: Literal["mars"] = "mars"
    max_terms: int = Field(30, ge=2, le=200)
    """The number of terms at which the forward pass stops."""
    degree: int = Field(1, ge=1, le=3)
    """The maximum number of hinge functions multiplied in one term; 1 allows no interactions."""
    penalty: float | None = Field(None, ge=0)
    """The generalised cross-validation (GCV) penalty for each knot; by default 2, or 3 with interactions."""


class GmdhSpec(ModelSettings):
    """The group method of data handling: layers of quadratics in two variables."""

    type: Literal["gmdh"] = "gmdh"
    layers: int = Field(3, ge=1, le=6)
    """The maximum number of layers, including the output layer."""
    width: int = Field(6, ge=2, le=50)
    """How many neurons of each layer are candidate inputs to the next layer."""


class PolynomialSpec(ModelSettings):
    """A response surface, or a Scheffé model for a mixture."""

    type: Literal["polynomial"] = "polynomial"
    degree: int = Field(2, ge=1, le=3)
    """The highest total degree of a term."""
    criterion: Literal["aicc", "bic", "none"] = "aicc"
    """The criterion that stepwise selection of terms minimises; `none` keeps every term that the data can estimate."""
    mixture: Annotated[list[NumericInputName], OneOrMore] | None = None
    """Inputs with a fixed sum. By default all the inputs that the lab sets, if their sum is fixed; [] for none."""


def _parse_output_formulas(formula: Any) -> Any:
    """Normalize the `formula` setting to a dict by output name. A lone formula goes under `ALL_OUTPUTS_KEY`."""
    return formula if isinstance(formula, dict) else {ALL_OUTPUTS_KEY: formula}


def _parse_initial_constants(constants: Any) -> Any:
    """Normalize a formula's constants to a dict of initial values for fitting. A bare name starts at 1."""
    return constants if isinstance(constants, dict) else dict.fromkeys(map(str, as_list(constants)), 1.0)


FormulasByOutput = BeforeValidator(_parse_output_formulas, json_schema_input_type=str | dict[str, str])
InitialConstants = BeforeValidator(_parse_initial_constants, json_schema_input_type=list[str] | dict[str, float])


class FormulaSpec(ModelSettings):
    """A given expression, whose constants may be fitted."""

    type: Literal["formula"] = "formula"
    formula: Annotated[dict[str, str], FormulasByOutput] = Field(default_factory=dict)
    """An expression of inputs, derived inputs and constants; or one for each measured output."""
    constants: Annotated[dict[str, float], InitialConstants] = Field(default_factory=dict)
    """The constants to fit, separately for each output: a list of names, or names with starting values."""

    @field_validator("constants")
    @classmethod
    def check_constants(cls, constants: dict[str, float], info: ValidationInfo) -> dict[str, float]:
        """Raise ValueError if a constant to be fitted has the same name as a column."""
        if info.context is not None and (conflicts := [name for name in constants if name in info.context.columns]):
            raise ValueError(f'"{conflicts[0]}" is a column. Give the constant another name.')
        return constants

    @model_validator(mode="after")
    def check_formulas(self, info: ValidationInfo) -> Self:
        """Check that the formulas use only known names, use every constant, and cover every measured output."""
        symbols: SymbolTable | None = info.context
        if symbols is None:
            return self
        valid_names = [*symbols.features, *self.constants]
        description = "an input, a derived input or listed under `constants`"
        used_names = set()
        for output, source in self.formula.items():
            tree = check_plain_expression(source, symbols, valid_names, description)
            used_names |= {ref.name for ref in list_names(tree)}
            if output != ALL_OUTPUTS_KEY:
                check_name_defined(output, symbols.measured, "a measured output")
        if unused := [name for name in self.constants if name not in used_names]:
            raise ValueError(f"no formula uses the constant {format_list(unused)}.")
        # A formula with no fitted constants cannot be meant for several outputs.
        is_shared = ALL_OUTPUTS_KEY in self.formula and (self.constants or len(symbols.measured) == 1)
        if not is_shared and (missing := [name for name in symbols.measured if name not in self.formula]):
            raise ValueError(f"give a formula for each output, as in formula: {{{missing[0]}: ...}}.")
        return self


class EquationSpec(ModelSettings):
    """A search across the families of equation, with the size chosen by inner cross-validation."""

    type: Literal["equation"] = "equation"
    families: Annotated[list[EquationFamily], Field(min_length=1), OneOrMore] = Field(list(get_args(EquationFamily)))
    """The kinds of term to try."""
    max_size: int = Field(100, ge=5, le=500)
    """The maximum total count of numbers, names and operations in the equation."""
    evaluations: int = Field(3000, ge=1)
    """How many chromosomes the family `genes` scores in each inner fold."""


CreatorOrGepSpec = SvcmSpec | RsvcmSpec | HcvcmSpec | GepSpec | SvcmGepSpec | HcvcmGepSpec
AnyEquationSpec = CreatorOrGepSpec | MarsSpec | GmdhSpec | PolynomialSpec | FormulaSpec | EquationSpec
