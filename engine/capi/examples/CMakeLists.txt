cmake_minimum_required(VERSION 3.10)
project(camera C)

find_package(edge REQUIRED)
add_executable(camera camera.c)
target_link_libraries(camera PRIVATE edge::static)
