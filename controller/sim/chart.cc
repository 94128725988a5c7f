#include "controller/sim/chart.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/messages.hpp"

namespace weir::controller {
namespace {

constexpr std::array colours{"#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9",
                             "#000000", "#882255", "#999933", "#332288", "#888888", "#44aa99"};
constexpr double width = 860;

class Canvas {
 public:
  explicit Canvas(double height) {
    add(R"(<svg xmlns="http://www.w3.org/2000/svg" width="{:.5g}" height="{:.5g}" {}>)", width, height,
        R"(font-family="sans-serif" font-size="12")");
    box(0, 0, width, height, "white");
  }

  void box(double x, double y, double across, double down, const char* colour) {
    add(R"(<rect x="{:.5g}" y="{:.5g}" width="{:.5g}" height="{:.5g}" fill="{}"/>)", x, y, across, down, colour);
  }

  void text(double x, double y, const std::string& words, const char* anchor = "start", bool is_bold = false) {
    std::string escaped;
    for (const char letter : printable(words)) {
      const bool is_markup = letter == '<' || letter == '>' || letter == '&';
      escaped += is_markup ? fmt::format("&#{};", int{letter}) : std::string{letter};
    }
    add(R"(<text x="{:.5g}" y="{:.5g}" text-anchor="{}"{}>{}</text>)", x, y, anchor,
        is_bold ? R"( font-weight="bold")" : "", escaped);
  }

  template <class Place>
  void line(const std::vector<std::pair<double, double>>& points, const char* colour, Place place) {
    std::string list;
    for (const auto& point : points) {
      list += fmt::format("{:.5g},{:.5g} ", std::round(place(point).first * 10) / 10, std::round(place(point).second));
    }
    add(R"(<polyline fill="none" stroke-width="1.5" stroke="{}" points="{}"/>)", colour, list);
  }

  std::string finish() { return svg_ + "</svg>\n"; }

 private:
  template <class... Arguments>
  void add(fmt::format_string<const Arguments&...> element, const Arguments&... arguments) {
    svg_ += fmt::format(element, arguments...) + '\n';
  }

  std::string svg_;
};

std::string figure(double value) { return fmt::format("{:.5g}", value); }

struct Axis {
  double least = HUGE_VAL;
  double most = -HUGE_VAL;

  void cover(double value) {
    least = std::min(least, value);
    most = std::max(most, value);
  }
  /// Widens the axis to round numbers, and returns the step between its ticks.
  double round(double least_step) {
    if (least > most) least = most = 0;
    const double span = most > least ? most - least : 1;
    const double power = std::pow(10, std::floor(std::log10(span / 2)));
    const double step = std::max(least_step, power * (span / power > 10 ? 2 : (span / power > 4 ? 1 : 0.5)));
    least = std::floor(least / step) * step;
    most = std::max(least + step, std::ceil(most / step - 1e-6) * step);
    return step;
  }
  [[nodiscard]] double part(double value) const { return (value - least) / (most - least); }
};

}  // namespace

std::string to_svg(const LineChart& chart) {
  constexpr double left = 70;
  constexpr double right = 680;
  constexpr double top = 55;
  constexpr double bottom = 320;
  const std::span drawn{chart.series.data(), std::min(chart.series.size(), colours.size())};
  const auto height_of = [&](double value) { return chart.is_logarithmic ? std::log10(std::max(value, 1e-3)) : value; };
  Axis across;
  Axis up;
  if (!chart.is_logarithmic) up.cover(0);
  for (const Series& series : drawn) {
    for (const auto& [x, y] : series.points) {
      across.cover(x);
      up.cover(height_of(y));
    }
  }
  const double x_step = across.round(0);
  const double y_step = up.round(chart.is_logarithmic ? 1 : 0);

  Canvas canvas{bottom + 45};
  canvas.text(left, 20, chart.title, "start", true);
  canvas.text(10, top - 14, chart.y_label);
  canvas.text((left + right) / 2, bottom + 36, chart.x_label, "middle");
  for (int tick = 0; up.least + tick * y_step <= up.most + y_step / 2; ++tick) {
    const double value = up.least + tick * y_step;
    const double y = bottom - up.part(value) * (bottom - top);
    canvas.box(left, y, right - left, 1, "#dddddd");
    canvas.text(left - 6, y + 4, figure(chart.is_logarithmic ? std::pow(10, value) : value), "end");
  }
  for (int tick = 0; across.least + tick * x_step <= across.most + x_step / 2; ++tick) {
    const double value = across.least + tick * x_step;
    canvas.text(left + across.part(value) * (right - left), bottom + 18, figure(value), "middle");
  }
  for (size_t index = 0; index < drawn.size(); ++index) {
    canvas.line(drawn[index].points, colours[index], [&](const auto& point) {
      return std::pair{left + across.part(point.first) * (right - left),
                       bottom - up.part(height_of(point.second)) * (bottom - top)};
    });
    const double y = top + 20 * static_cast<double>(index);
    canvas.box(right + 15, y - 5, 14, 3, colours[index]);
    canvas.text(right + 35, y, drawn[index].name);
  }
  return canvas.finish();
}

std::string to_svg(const std::vector<BarChart>& charts) {
  constexpr double left = 140;
  constexpr double longest = 620;
  constexpr double row = 22;
  double rows = 0;
  for (const BarChart& chart : charts) rows += static_cast<double>(chart.bars.size()) + 2;
  Canvas canvas{rows * row};
  double y = 0;
  for (const BarChart& chart : charts) {
    canvas.text(10, y += row, chart.title, "start", true);
    double most = 1e-9;
    for (const auto& [name, value] : chart.bars) most = std::isfinite(value) ? std::max(most, value) : most;
    for (size_t index = 0; const auto& [name, value] : chart.bars) {
      const double length = longest * std::min(1.0, value / most);
      canvas.text(left - 8, y += row, name, "end");
      canvas.box(left, y - 12, length, 16, colours[index++ % colours.size()]);
      canvas.text(left + length + 6, y, figure(value));
    }
    y += row;
  }
  return canvas.finish();
}

}  // namespace weir::controller
