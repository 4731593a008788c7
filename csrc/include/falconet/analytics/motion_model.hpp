// Predicts where a track's box will be, and gives the cost of matching a detection to it.
//
// A Kalman filter in continuous time: the centre has constant velocity, and the logarithms of width
// and height are random walks. Errors are in proportion to the box, so near and far objects share
// the constants. Boxes are compared by likelihood, not by IoU: at one frame a second a walker's
// boxes do not overlap at all, and after an occlusion the filter knows how uncertain it is.
#pragma once

#include "falconet/placement.hpp"

namespace falconet::analytics {

// A box in the filter's terms.
struct Measurement {
  Point centre;
  double log_width = 0;
  double log_height = 0;

  static Measurement of(const Box& box);
  [[nodiscard]] Box box() const;
};

// The next measurement, and its variances.
struct Prediction {
  Measurement mean;
  double size = 0;
  double steady_variance = 0;     // Of the centre, at constant velocity.
  double manoeuvre_variance = 0;  // Of the centre, after a sudden start, stop or turn.
  double side_variance = 0;

  // The negative log-likelihood, minus a constant.
  [[nodiscard]] double cost(const Measurement& seen) const;

  // A box of any shape costs more than `limit` if its centre is further away than this.
  [[nodiscard]] double search_radius(double limit) const;
};

class MotionModel {
 public:
  explicit MotionModel(const Box& box);

  // The square root of the smoothed box's area.
  [[nodiscard]] double size() const { return size_; }
  [[nodiscard]] Point centre() const { return state_.mean.centre; }

  // In both, `seconds` have passed since the previous box.
  [[nodiscard]] Prediction predict(double seconds) const;
  void correct(const Box& box, double seconds);

 private:
  // The axes are independent and identical, so they share one covariance.
  struct State {
    Measurement mean;
    Point velocity;
    double position_variance = 0;
    double covariance = 0;
    double velocity_variance = 0;
    double side_variance = 0;
  };

  [[nodiscard]] State propagate(double seconds) const;
  void set(const State& state);

  State state_;
  double size_ = 0;
};

}  // namespace falconet::analytics
