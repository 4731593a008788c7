// Letterboxes a red picture, checks the result, and prints the SIMD target that was picked.
#include <cstdint>
#include <falconet/preprocess.hpp>
#include <falconet/simd.hpp>
#include <iostream>
#include <vector>

int main() {
  const std::vector<std::uint8_t> pixels{0, 0, 255, 0, 0, 255};
  falconet::Frame frame;
  frame.format = falconet::Format::kBgr;
  frame.width = 2;
  frame.height = 1;
  frame.planes[0] = {pixels.data(), 6};

  falconet::Options options;
  options.width = options.height = 4;
  options.fit = falconet::Fit::kLetterbox;
  const falconet::Preprocessor prepare(options);

  std::vector<float> tensor(prepare.output_bytes() / sizeof(float));
  prepare.run(frame, tensor.data(), prepare.output_bytes());
  std::cout << falconet::simd_target() << '\n';
  return tensor[0] == 114 && tensor[4] == 255 && tensor[16 + 4] == 0 ? 0 : 1;
}
