#include "falconet/analytics/assignment.hpp"

#include <limits>

#include "../refuse.hpp"

namespace falconet::analytics {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// Rows are added one at a time, and the assignment of those added so far is always the best one.
//
// The proof is a price for each column, which is 0 while the column is free. A row's profit is its
// gain minus the price. No row can get a higher profit from another column.
//
// To give a row no column is the same as to give it a spare column of its own, with no gain.
class Assignment {
 public:
  Assignment(const std::vector<Pairings>& rows, std::size_t column_count)
      : rows_(rows),
        first_spare_(column_count),
        columns_(column_count + rows.size()),
        chosen_(rows.size()) {}

  // The new row takes a column, whose owner takes another, and so on until a free column is taken.
  // The search finds the chain that loses the least profit.
  void add(std::size_t row) {
    reach_from(row, 0);
    Column* end = &close_nearest();
    while (end->owner) {
      reach_from(*end->owner, end->loss + chosen_[*end->owner].gain - end->price);
      end = &close_nearest();
    }
    for (Column* column : closed_) column->price += end->loss - column->loss;
    move_owners(*end, row);
    forget_search();
  }

  [[nodiscard]] std::optional<std::size_t> column_of(std::size_t row) const {
    if (chosen_[row].column >= first_spare_) return {};
    return chosen_[row].column;
  }

 private:
  // A row, and the pairing that it would take.
  struct Move {
    std::size_t row = 0;
    Pairing to;
  };

  struct Column {
    double price = 0;
    std::optional<std::size_t> owner;
    // These three belong to one search. They describe the best chain that ends at this column.
    double loss = kInfinity;
    Move last_move;
    bool is_closed = false;  // No better chain exists.
  };

  // `loss` is that of a chain which has left this row without a column.
  void reach_from(std::size_t row, double loss) {
    for (const Pairing& pairing : rows_[row]) reach({row, pairing}, loss);
    reach({row, {first_spare_ + row, 0}}, loss);
  }

  void reach(const Move& move, double loss_before) {
    Column& column = columns_[move.to.column];
    const double loss = loss_before + column.price - move.to.gain;
    if (loss >= column.loss || column.is_closed) return;
    if (column.loss == kInfinity) open_.push_back(&column);
    column.loss = loss;
    column.last_move = move;
  }

  // In a tie a free column comes first, because it ends the search. The new row's spare column is
  // open until then, so there is always one to return.
  Column& close_nearest() {
    auto nearest = open_.begin();
    for (auto other = open_.begin(); other != open_.end(); ++other) {
      const Column& best = **nearest;
      const Column& next = **other;
      if (next.loss < best.loss || (next.loss == best.loss && best.owner && !next.owner)) {
        nearest = other;
      }
    }
    Column* column = closed_.emplace_back(*nearest);
    open_.erase(nearest);
    column->is_closed = true;
    return *column;
  }

  // Follows the chain back from its end.
  void move_owners(const Column& end, std::size_t new_row) {
    Move move = end.last_move;
    while (true) {
      const std::size_t left = chosen_[move.row].column;
      chosen_[move.row] = move.to;
      columns_[move.to.column].owner = move.row;
      if (move.row == new_row) return;
      move = columns_[left].last_move;
    }
  }

  void forget_search() {
    for (auto* reached : {&open_, &closed_}) {
      for (Column* column : *reached) {
        column->loss = kInfinity;
        column->is_closed = false;
      }
      reached->clear();
    }
  }

  const std::vector<Pairings>& rows_;
  std::size_t first_spare_;
  std::vector<Column> columns_;
  std::vector<Pairing> chosen_;  // By row.
  std::vector<Column*> open_;    // In the order in which the search has reached them.
  std::vector<Column*> closed_;
};

void check(const Pairing& pairing, std::size_t column_count) {
  constexpr double kMaxGain = 1e100;  // No sum of gains can overflow.
  const bool has_gain = pairing.gain > 0 && pairing.gain <= kMaxGain;
  if (pairing.column >= column_count || !has_gain) {
    refuse("pairing: found column ", pairing.column, " and gain ", pairing.gain,
           ", expected a column under ", column_count, " and a gain over 0, up to 1e100");
  }
}

}  // namespace

std::vector<std::optional<std::size_t>> assign(const std::vector<Pairings>& rows,
                                               std::size_t column_count) {
  Assignment assignment(rows, column_count);
  for (std::size_t row = 0; row < rows.size(); ++row) {
    for (const Pairing& pairing : rows[row]) check(pairing, column_count);
    assignment.add(row);
  }
  std::vector<std::optional<std::size_t>> columns(rows.size());
  for (std::size_t row = 0; row < rows.size(); ++row) columns[row] = assignment.column_of(row);
  return columns;
}

}  // namespace falconet::analytics
