// Prediction profile: one panel per input, with one SVG plot per output. The server normalizes coordinates to [0, 1].

import {createElement, createSvgElement} from "./elements.js";

const PLOT_WIDTH = 140, PLOT_HEIGHT = 76, PLOT_MARGIN = 5, TITLE_HEIGHT = 13, Y_AXIS_WIDTH = 28;  // in viewBox units

// Convert a normalized x to a viewBox coordinate.
const scaleX = fraction => (Y_AXIS_WIDTH + PLOT_MARGIN + fraction * (PLOT_WIDTH - Y_AXIS_WIDTH - 2 * PLOT_MARGIN)).toFixed(1);
// Convert a normalized y (0 at the bottom) to a viewBox coordinate (0 at the top).
const scaleY = fraction => (PLOT_HEIGHT - PLOT_MARGIN - fraction * (PLOT_HEIGHT - 2 * PLOT_MARGIN - TITLE_HEIGHT)).toFixed(1);
// Return an "x,y" string in viewBox coordinates for each normalized point.
const formatPoints = (xValues, yValues) => xValues.map((x, index) => `${scaleX(x)},${scaleY(yValues[index])}`);
// Return a circle at the normalized point (`x`, `y`), with `radius` in viewBox units.
const createMarker = (className, x, y, radius) =>
  createSvgElement("circle", {class: className, cx: scaleX(x), cy: scaleY(y), r: radius});

// Return an interval bar and a mean marker for each level of a categorical input.
function createCategoricalShapes(xValues, series) {
  return xValues.flatMap((x, index) => [
    createSvgElement("line", {
      class: "bar", x1: scaleX(x), x2: scaleX(x), y1: scaleY(series.lower[index]), y2: scaleY(series.upper[index]),
    }),
    createMarker(series.extrapolated[index] ? "level extrapolated" : "level", x, series.mean[index], 2.5),
  ]);
}

// Return the interval band and the mean line of a continuous input, with extrapolated segments in a separate path.
function createContinuousShapes(xValues, series) {
  const meanPoints = formatPoints(xValues, series.mean);
  // Join the segments that match `isExtrapolated`. A segment is extrapolated if either endpoint is.
  const buildPathData = isExtrapolated => meanPoints.slice(1)
    .map((endPoint, index) =>
      (series.extrapolated[index] || series.extrapolated[index + 1]) === isExtrapolated ? `M${meanPoints[index]}L${endPoint}` : "")
    .join("");
  return [
    createSvgElement("polygon", {
      class: "band", points: [...formatPoints(xValues, series.lower), ...formatPoints(xValues, series.upper).reverse()].join(" "),
    }),
    createSvgElement("path", {class: "line extrapolated", d: buildPathData(true)}),
    createSvgElement("path", {class: "line", d: buildPathData(false)}),
  ];
}

// Return the SVG plot of one output's `series` against the input of `curve`, with a marker at the current mix.
function createPlot(curve, series, scale) {
  const ariaLabel = `${scale.label} along ${curve.label}, on a scale from ${scale.low} to ${scale.high}`;
  return createSvgElement("svg", {viewBox: `0 0 ${PLOT_WIDTH} ${PLOT_HEIGHT}`, role: "img", "aria-label": ariaLabel},
    ...(curve.is_categorical ? createCategoricalShapes : createContinuousShapes)(curve.x, series),
    createMarker("current-mix", curve.x[curve.here], series.mean[curve.here], 3.2),
    createSvgElement("text", {x: 3, y: 10}, scale.label),
    createSvgElement("text", {x: 3, y: 10 + TITLE_HEIGHT}, scale.high),
    createSvgElement("text", {x: 3, y: PLOT_HEIGHT - 3}, scale.low));
}

// Return one <figure> per input. `scales` holds the y-axis of each output, in the order of `curve.lines`.
export function createProfilePanels({scales, curves}) {
  return curves.map(curve => createElement("figure", {},
    createElement("figcaption", {}, curve.label),
    createElement("div", {},
      ...curve.lines.map((series, index) => createPlot(curve, series, scales[index])),
      createElement("div", {class: "axis-labels"}, createElement("span", {}, curve.low), createElement("span", {}, curve.high)),
      createElement("div", {class: "axis-labels"}, curve.note))));
}
