#include "falconet/analytics/motion_model.hpp"

#include <algorithm>
#include <cmath>

#include "falconet/analytics/geometry.hpp"

namespace falconet::analytics {
namespace {

// Standard deviations. Lengths are in box sizes: the square root of the area. The detector's
// errors are those of Faster R-CNN on the TUD sequences of MOT15.
constexpr double kCentreError = 0.06;    // Of a detector.
constexpr double kSideError = 0.09;      // Of a detector, as a fraction of the height.
constexpr double kWidthErrorFactor = 2;  // Widths vary more, as limbs swing and objects turn.
constexpr double kInitialSpeed = 1.5;    // Per second; a walking pace.
constexpr double kSpeedDrift = 0.25;     // After one second.
constexpr double kSideDrift = 0.2;       // After one second.

// Student's t with this many degrees of freedom: a half-hidden object's box has large errors
// far more often than a normal distribution allows.
constexpr double kDegreesOfFreedom = 6;
constexpr double kTailExponent = (kDegreesOfFreedom + 4) / 2;  // A box has four numbers.

constexpr double kManoeuvreCost = 2;  // Of a sudden start, stop or turn: drift explains none.
// With a larger error, even a box that has not moved would match badly.
constexpr double kMaxCentreError = 1.5;
constexpr double kMaxPredictionSeconds = 3;  // A velocity does not predict anything beyond this.

// `distance` is squared, and in standard deviations.
double cost_of(double distance, double spread) {
  return kTailExponent * std::log1p(distance / kDegreesOfFreedom) + std::log(spread);
}

// The inverse of `cost_of`.
double distance_of(double cost, double spread) {
  return kDegreesOfFreedom * std::expm1((cost - std::log(spread)) / kTailExponent);
}

// Squared, and in box sizes.
double centre_error(const Prediction& expected, const Measurement& seen) {
  const Point& centre = expected.mean.centre;
  return (square(seen.centre.x - centre.x) + square(seen.centre.y - centre.y)) /
         square(expected.size);
}

// Squared, and in standard deviations.
double shape_error(const Prediction& expected, const Measurement& seen) {
  const double wider = seen.log_width - expected.mean.log_width;
  const double taller = seen.log_height - expected.mean.log_height;
  return (square(wider / kWidthErrorFactor) + square(taller)) / expected.side_variance;
}

bool is_manoeuvre(const Prediction& expected, const Measurement& seen) {
  const double error = centre_error(expected, seen);
  const auto cost = [&](double variance) { return cost_of(error / variance, variance); };
  return cost(expected.manoeuvre_variance) + kManoeuvreCost < cost(expected.steady_variance);
}

}  // namespace

Measurement Measurement::of(const Box& box) {
  const Point centre{(box.x1 + box.x2) / 2, (box.y1 + box.y2) / 2};
  return {centre, std::log(box.width()), std::log(box.height())};
}

Box Measurement::box() const {
  const double across = std::exp(log_width) / 2;
  const double down = std::exp(log_height) / 2;
  return {centre.x - across, centre.y - down, centre.x + across, centre.y + down};
}

double Prediction::cost(const Measurement& seen) const {
  const double position = centre_error(*this, seen);
  const double shape = shape_error(*this, seen);
  const auto cost_with = [&](double variance) {
    return cost_of(position / variance + shape, variance * side_variance);
  };
  return std::min(cost_with(steady_variance), cost_with(manoeuvre_variance) + kManoeuvreCost);
}

double Prediction::search_radius(double limit) const {
  constexpr double kRounding = 1e-6;
  const auto error_with = [&](double variance, double cost) {
    return variance * distance_of(cost + kRounding, variance * side_variance);
  };
  return size * std::sqrt(std::max({0.0, error_with(steady_variance, limit),
                                    error_with(manoeuvre_variance, limit - kManoeuvreCost)}));
}

MotionModel::MotionModel(const Box& box) {
  State state;
  state.mean = Measurement::of(box);
  state.position_variance = square(kCentreError);
  state.velocity_variance = square(kInitialSpeed);
  state.side_variance = square(kSideError);
  set(state);
}

Prediction MotionModel::predict(double seconds) const {
  const State next = propagate(seconds);
  const double largest = square(kMaxCentreError);
  const double steady = std::min(next.position_variance + square(kCentreError), largest);
  const double manoeuvre = std::min(steady + square(kInitialSpeed * seconds), largest);
  return {next.mean, size_, steady, manoeuvre, next.side_variance + square(kSideError)};
}

void MotionModel::correct(const Box& box, double seconds) {
  const Measurement seen = Measurement::of(box);
  const Prediction expected = predict(seconds);
  if (is_manoeuvre(expected, seen)) state_.velocity_variance += square(kInitialSpeed);
  State next = propagate(seconds);

  // A box of a very different shape covers a part, or two objects, and gets less weight.
  const double noise = 1 + shape_error(expected, seen);
  const double total = next.position_variance + noise * square(kCentreError);
  const double gain = next.position_variance / total;
  const double speed_gain = next.covariance / total;
  const double side_gain = next.side_variance / (next.side_variance + noise * square(kSideError));

  const Point error{seen.centre.x - next.mean.centre.x, seen.centre.y - next.mean.centre.y};
  next.mean.centre.x += gain * error.x;
  next.mean.centre.y += gain * error.y;
  next.velocity.x += speed_gain * error.x;
  next.velocity.y += speed_gain * error.y;
  next.mean.log_width += side_gain * (seen.log_width - next.mean.log_width);
  next.mean.log_height += side_gain * (seen.log_height - next.mean.log_height);
  next.velocity_variance -= speed_gain * next.covariance;
  next.position_variance *= 1 - gain;
  next.covariance *= 1 - gain;
  next.side_variance *= 1 - side_gain;
  set(next);
}

MotionModel::State MotionModel::propagate(double seconds) const {
  const double t = std::min(seconds, kMaxPredictionSeconds);
  const double drift = square(kSpeedDrift);
  State next = state_;
  next.mean.centre.x += state_.velocity.x * t;
  next.mean.centre.y += state_.velocity.y * t;
  next.position_variance = state_.position_variance + 2 * t * state_.covariance +
                           square(t) * state_.velocity_variance + drift * std::pow(t, 3) / 3;
  next.covariance = state_.covariance + t * state_.velocity_variance + drift * square(t) / 2;
  next.velocity_variance += drift * t;
  next.side_variance += square(kSideDrift) * t;
  return next;
}

void MotionModel::set(const State& state) {
  state_ = state;
  size_ = std::exp((state.mean.log_width + state.mean.log_height) / 2);
}

}  // namespace falconet::analytics
