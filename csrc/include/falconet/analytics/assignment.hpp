// The assignment problem for sparse gains, solved by successive shortest paths: the Hungarian
// method, with Dijkstra's search on reduced costs (Edmonds and Karp, 1972).
#pragma once

#include <cstddef>
#include <optional>
#include <vector>

namespace falconet::analytics {

// A column that a row may get, and what that would gain.
struct Pairing {
  std::size_t column = 0;
  double gain = 0;
};

using Pairings = std::vector<Pairing>;

// Gives each row one of its pairings or none, and no column to two rows, such that the total gain
// is the highest possible. Among equal rows, the earlier one gets the earlier pairing.
// For r rows, the time is at most in proportion to r * r * (r + column_count).
// Throws std::invalid_argument unless each column is under `column_count`, and each gain is over 0
// and at most 1e100.
std::vector<std::optional<std::size_t>> assign(const std::vector<Pairings>& rows,
                                               std::size_t column_count);

}  // namespace falconet::analytics
