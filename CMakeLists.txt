# Builds and installs megcore without Bazel; see docs/building.md. The tests are Bazel's alone.
cmake_minimum_required(VERSION 3.14...3.31)
# A VERSION here would become that of a parent project which has none.
project(megcore LANGUAGES C)

if(NOT CMAKE_SYSTEM_NAME STREQUAL "Linux")
  message(FATAL_ERROR "megcore runs only on Linux, and this build is for ${CMAKE_SYSTEM_NAME}")
endif()

if(CMAKE_SOURCE_DIR STREQUAL PROJECT_SOURCE_DIR)
  set(megcore_alone ON)
  set(megcore_extras AUTO)
else()
  set(megcore_alone OFF)
  set(megcore_extras OFF)
endif()
option(MEGCORE_INSTALL "Build the command and the static library, and install megcore" ${megcore_alone})

include("${PROJECT_SOURCE_DIR}/tools/cmake/common.cmake")
include("${PROJECT_SOURCE_DIR}/tools/cmake/library.cmake")
include("${PROJECT_SOURCE_DIR}/tools/cmake/plugins.cmake")
include("${PROJECT_SOURCE_DIR}/tools/cmake/programs.cmake")
if(MEGCORE_INSTALL)
  include("${PROJECT_SOURCE_DIR}/tools/cmake/install.cmake")
endif()
