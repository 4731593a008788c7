# A project of somebody else's, which knows only the installed library.
cmake_minimum_required(VERSION 3.18)
project(consumer LANGUAGES CXX)

find_package(falconet 0.1 CONFIG REQUIRED)
add_executable(consumer consumer.cpp)
target_link_libraries(consumer PRIVATE falconet::core)
