cmake_minimum_required(VERSION 3.18)
project(falconet VERSION 0.1.0 LANGUAGES CXX)

option(FALCONET_PYTHON "Build the Python extension, and install nothing else" OFF)
option(FALCONET_TESTS "Build the property tests" OFF)
option(FALCONET_SIMDE "Add AVX-512 emulated by SIMDe as a target, for the tests" OFF)

if(SKBUILD AND CMAKE_SOURCE_DIR STREQUAL PROJECT_SOURCE_DIR)
  set(FALCONET_PYTHON ON)
endif()
if(NOT CMAKE_BUILD_TYPE AND CMAKE_SOURCE_DIR STREQUAL PROJECT_SOURCE_DIR)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
add_compile_options(-Wall -Wextra -Wshadow)
include(GNUInstallDirs)

if(FALCONET_PYTHON)
  set(BUILD_SHARED_LIBS OFF)  # The extension is one file.
  set(CMAKE_CXX_VISIBILITY_PRESET hidden)
endif()

add_library(falconet_core
  src/canvas.cpp src/change.cpp src/classes.cpp src/colour.cpp src/detect.cpp src/fit.cpp
  src/frame.cpp src/grouping.cpp
  src/nms.cpp src/preprocess.cpp src/quad.cpp src/quad_sampler.cpp src/sampler.cpp
  src/simd.cpp src/taps.cpp src/kernels/portable.cpp)
set(analytics_sources
  src/analytics/assignment.cpp src/analytics/filter.cpp src/analytics/geometry.cpp
  src/analytics/line.cpp src/analytics/motion_model.cpp src/analytics/track.cpp
  src/analytics/tracker.cpp src/analytics/zone.cpp)
target_sources(falconet_core PRIVATE ${analytics_sources})
# A fused multiply-add rounds differently, and tracks and events must not depend on the processor.
set_source_files_properties(${analytics_sources} PROPERTIES COMPILE_OPTIONS -ffp-contract=off)
add_library(falconet::core ALIAS falconet_core)
set_target_properties(falconet_core PROPERTIES EXPORT_NAME core)
target_compile_features(falconet_core PUBLIC cxx_std_17)
target_include_directories(falconet_core PUBLIC
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)

# Ask the compiler, not the host: a 32-bit system on a 64-bit kernel names the wrong processor.
include(CheckCXXSymbolExists)
check_cxx_symbol_exists(__x86_64__ "" FALCONET_FOR_X86)
check_cxx_symbol_exists(__AARCH64EL__ "" FALCONET_FOR_ARM64)
if(FALCONET_FOR_X86)
  # Only these two files get wide flags; kernels.hpp says what they must not include.
  target_sources(falconet_core PRIVATE src/kernels/avx2.cpp src/kernels/avx512.cpp)
  set_source_files_properties(src/kernels/avx2.cpp PROPERTIES
    COMPILE_OPTIONS "-mavx2;-mfma;-mf16c")
  # GCC 12 warns about the deliberately undefined vectors in its own AVX-512 header.
  set_source_files_properties(src/kernels/avx512.cpp PROPERTIES COMPILE_OPTIONS
    "-mavx512f;-mavx512bw;$<$<CXX_COMPILER_ID:GNU>:-Wno-uninitialized;-Wno-maybe-uninitialized>")
  target_compile_definitions(falconet_core PRIVATE FALCONET_X86)
elseif(FALCONET_FOR_ARM64)
  target_sources(falconet_core PRIVATE src/kernels/neon.cpp)
  target_compile_definitions(falconet_core PRIVATE FALCONET_NEON)
endif()

if(FALCONET_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()

if(FALCONET_PYTHON)
  find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
  find_package(pybind11 CONFIG REQUIRED)
  pybind11_add_module(_core NO_EXTRAS python/module.cpp)
  target_link_libraries(_core PRIVATE falconet::core)
  install(TARGETS _core LIBRARY DESTINATION falconet)
else()
  include(CMakePackageConfigHelpers)
  set(config_dir ${CMAKE_INSTALL_LIBDIR}/cmake/falconet)
  write_basic_package_version_file(falconetConfigVersion.cmake COMPATIBILITY SameMinorVersion)
  install(TARGETS falconet_core EXPORT falconet)
  install(DIRECTORY include/falconet TYPE INCLUDE)
  install(EXPORT falconet NAMESPACE falconet:: FILE falconetConfig.cmake DESTINATION ${config_dir})
  install(FILES ${PROJECT_BINARY_DIR}/falconetConfigVersion.cmake DESTINATION ${config_dir})
endif()
