// Resizing every class first would cost classes times pixels. But a class that leads at the four
// samples around a pixel leads at the pixel too, so only the borders between classes need blending.
#include "falconet/classes.hpp"

#include <algorithm>
#include <array>
#include <cstddef>
#include <limits>

#include "falconet/preprocess.hpp"
#include "refuse.hpp"
#include "taps.hpp"

namespace falconet {
namespace {

constexpr float kWorst = -std::numeric_limits<float>::infinity();

using Classes = std::vector<std::int32_t>;
using Corners = std::array<std::ptrdiff_t, 4>;  // Upper left and right, lower left and right.

std::ptrdiff_t cells_of(const Scores& scores) {
  return std::ptrdiff_t{scores.width} * scores.height;
}

// Without branches, and along the memory, so that the compiler can use vectors.
Classes leaders_of_planes(const Scores& scores) {
  const std::ptrdiff_t cells = cells_of(scores);
  Classes leaders(cells);
  std::vector<float> best(cells, kWorst);
  for (std::int32_t id = 0; id < scores.classes; ++id) {
    const float* plane = scores.data + id * cells;
    for (std::ptrdiff_t cell = 0; cell < cells; ++cell) {
      const std::int32_t better = plane[cell] > best[cell] ? -1 : 0;
      leaders[cell] = (id & better) | (leaders[cell] & ~better);
      best[cell] = std::max(best[cell], plane[cell]);
    }
  }
  return leaders;
}

Classes leaders_of_pixels(const Scores& scores) {
  Classes leaders(cells_of(scores));
  const float* score = scores.data;
  for (std::int32_t& leader : leaders) {
    float best = kWorst;
    for (std::int32_t id = 0; id < scores.classes; ++id, ++score) {
      leader = *score > best ? id : leader;
      best = std::max(best, *score);
    }
  }
  return leaders;
}

// The classes that may lead somewhere between four samples.
class Contest {
 public:
  explicit Contest(const Scores& scores) : scores_(scores) {}

  void enter(const Corners& corners, std::int32_t leader) {
    const Entrant known = entrant(corners, leader);
    entrants_.clear();
    for (std::int32_t id = 0; id < scores_.classes; ++id) {
      const Entrant rival = entrant(corners, id);
      const auto behind = [&](int corner) { return rival.at[corner] < known.at[corner]; };
      if (!(behind(0) && behind(1) && behind(2) && behind(3))) entrants_.push_back(rival);
    }
  }

  [[nodiscard]] std::int32_t winner(const Tap& across, const Tap& down) const {
    const auto blend = [](float first, float second, const Tap& tap) {
      const float share = static_cast<float>(tap.weight) / kWeightOne;
      return tap.weight == 0 ? first : first * (1 - share) + second * share;
    };
    std::int32_t leader = 0;
    float best = kWorst;
    for (const auto& [id, at] : entrants_) {
      const float score = blend(blend(at[0], at[1], across), blend(at[2], at[3], across), down);
      leader = score > best ? id : leader;
      best = std::max(best, score);
    }
    return leader;
  }

 private:
  struct Entrant {
    std::int32_t id;
    std::array<float, 4> at;
  };

  [[nodiscard]] Entrant entrant(const Corners& corners, std::int32_t id) const {
    const bool planes = scores_.layout == Layout::kNchw;
    const float* first = scores_.data + (planes ? id * cells_of(scores_) : id);
    const auto at = [&](int corner) {
      return first[corners[corner] * (planes ? 1 : scores_.classes)];
    };
    return {id, {at(0), at(1), at(2), at(3)}};
  }

  Scores scores_;
  std::vector<Entrant> entrants_;
};

// The output positions that lie between the same two samples.
struct Span {
  std::size_t begin;
  std::size_t end;
  std::ptrdiff_t first;
  std::ptrdiff_t second;
};

std::vector<Span> spans_of(const std::vector<Tap>& taps) {
  std::vector<Span> spans;
  for (std::size_t at = 0; at < taps.size(); ++at) {
    if (spans.empty() || spans.back().first != taps[at].first)
      spans.push_back({at, at, taps[at].first, 0});
    spans.back().end = at + 1;
    spans.back().second = taps[at].second;
  }
  return spans;
}

Classes resized(const Scores& scores, const Classes& leaders, int width, int height) {
  const auto taps = [](double samples, int steps) {
    return taps_along({0, samples, 0, samples, steps}, 0);
  };
  const std::vector<Tap> across = taps(scores.width, width);
  const std::vector<Tap> down = taps(scores.height, height);
  const std::vector<Span> columns = spans_of(across);
  Classes found(across.size() * down.size());
  Contest contest(scores);
  const auto fill = [&](const Span& row, const Span& column) {
    const std::ptrdiff_t upper = row.first * scores.width;
    const std::ptrdiff_t lower = row.second * scores.width;
    const Corners corners{upper + column.first, upper + column.second, lower + column.first,
                          lower + column.second};
    const std::int32_t leader = leaders[corners[0]];
    const bool settled = std::all_of(corners.begin(), corners.end(),
                                     [&](auto cell) { return leaders[cell] == leader; });
    if (!settled) contest.enter(corners, leader);
    for (std::size_t y = row.begin; y < row.end; ++y) {
      for (std::size_t x = column.begin; x < column.end; ++x) {
        found[y * width + x] = settled ? leader : contest.winner(across[x], down[y]);
      }
    }
  };
  for (const Span& row : spans_of(down)) {
    for (const Span& column : columns) fill(row, column);
  }
  return found;
}

void validate_size(const char* name, int width, int height) {
  if (std::min(width, height) < 1 || std::max(width, height) > kMaxOutputSide) {
    refuse(name, ": found ", width, "x", height, ", expected 1 to ", kMaxOutputSide,
           " pixels a side");
  }
}

}  // namespace

std::vector<std::int32_t> best_classes(const Scores& scores, int width, int height) {
  validate_size("scores", scores.width, scores.height);
  validate_size("output size", width, height);
  if (scores.data == nullptr || scores.classes < 1)
    refuse("scores: found no classes, expected one or more");
  Classes leaders =
      scores.layout == Layout::kNchw ? leaders_of_planes(scores) : leaders_of_pixels(scores);
  if (width == scores.width && height == scores.height) return leaders;
  return resized(scores, leaders, width, height);
}

}  // namespace falconet
