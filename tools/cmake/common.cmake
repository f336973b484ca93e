# What all of megcore's targets share. Files and options are read from Bazel's files, or found by
# folder, so that none is listed twice.

# Sets NAME to the strings of `NAME = [...]` in a Starlark file, for each NAME.
function(megcore_read_lists file)
  set(file "${PROJECT_SOURCE_DIR}/${file}")
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${file}")
  file(READ "${file}" text)
  string(REGEX REPLACE "#[^\n]*" "" text "${text}")
  foreach(name IN LISTS ARGN)
    if(NOT text MATCHES "\n${name} = \\[([^]]*)\\]")
      message(FATAL_ERROR "${file} has no list ${name}")
    endif()
    string(REGEX MATCHALL "\"[^\"]*\"" items "${CMAKE_MATCH_1}")
    string(REPLACE "\"" "" items "${items}")
    set(${name} "${items}" PARENT_SCOPE)
  endforeach()
endfunction()

# Sets `result` to the files below the folders that match the pattern, from the top of the tree.
function(megcore_find_files result pattern)
  # The path of the tree is not a pattern, whatever characters it has.
  string(REGEX REPLACE "([[*?])" "[\\1]" top "${PROJECT_SOURCE_DIR}")
  list(TRANSFORM ARGN PREPEND "${top}/" OUTPUT_VARIABLE patterns)
  list(TRANSFORM patterns APPEND "/${pattern}")
  file(GLOB_RECURSE files RELATIVE "${PROJECT_SOURCE_DIR}" CONFIGURE_DEPENDS ${patterns})
  set(${result} "${files}" PARENT_SCOPE)
endfunction()

# Declares the option MEGCORE_<PART>, which is AUTO, ON or OFF.
function(megcore_optional_part part description)
  if(NOT DEFINED MEGCORE_${part})
    set(MEGCORE_${part} ${megcore_extras} CACHE STRING "Build ${description}: AUTO, ON or OFF")
  endif()
endfunction()

# Says that a part cannot be built, which is an error if the user asked for it.
function(megcore_lacks part needs)
  string(TOUPPER "${MEGCORE_${part}}" choice)
  if(NOT choice STREQUAL "AUTO")
    message(FATAL_ERROR "MEGCORE_${part} is ${choice}, and needs ${needs}")
  endif()
  message(STATUS "megcore: leaving out MEGCORE_${part}, which needs ${needs}")
endfunction()

function(megcore_set_options target)
  target_include_directories(${target} BEFORE PRIVATE "${PROJECT_SOURCE_DIR}" ${megcore_header_folders})
  # A parent's fast maths would change the results of reductions, and its warnings are for its own code.
  target_compile_options(${target} PRIVATE -pthread -fno-fast-math $<$<NOT:${megcore_is_alone}>:-w>
    "$<$<COMPILE_LANGUAGE:C>:${C_OPTIONS};$<$<NOT:$<CONFIG:Debug>>:-O2>>")
  target_link_libraries(${target} PRIVATE ${LIBC})
endfunction()

megcore_read_lists(tools/install/recipe.bzl CORE_FOLDERS PLUGIN_FOLDERS PUBLIC_HEADER_FOLDERS
  C_OPTIONS CORE_OPTIONS VECTORIZED_FILES VECTORIZED_OPTIONS SHARED_LIBRARY_OPTIONS LIBC)
list(TRANSFORM PUBLIC_HEADER_FOLDERS PREPEND "${PROJECT_SOURCE_DIR}/" OUTPUT_VARIABLE megcore_header_folders)
set(megcore_is_alone "$<BOOL:${megcore_alone}>")

file(STRINGS "${PROJECT_SOURCE_DIR}/hal/include/megcore_cdefs.h" VERSION
  REGEX "^#define MEGCORE_VERSION_(MAJOR|MINOR|PATCH) ")
list(TRANSFORM VERSION REPLACE ".* " "")
list(GET VERSION 0 MAJOR)
list(JOIN VERSION . VERSION)

# These hold in this folder only. They undo those of a parent's defaults that do not suit megcore.
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_UNITY_BUILD OFF)
set(CMAKE_INTERPROCEDURAL_OPTIMIZATION OFF)
foreach(configuration IN LISTS CMAKE_BUILD_TYPE CMAKE_CONFIGURATION_TYPES)
  string(TOUPPER "${configuration}" configuration)
  set(CMAKE_INTERPROCEDURAL_OPTIMIZATION_${configuration} OFF)
  set(CMAKE_${configuration}_POSTFIX "")
endforeach()

# The build folder is laid out as an installation is, so that the plugins are found there too.
if(NOT CMAKE_LIBRARY_OUTPUT_DIRECTORY)
  set(CMAKE_LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/lib")
endif()
if(NOT CMAKE_RUNTIME_OUTPUT_DIRECTORY)
  set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")
endif()

# A parent that does not install megcore builds only what it uses.
if(MEGCORE_INSTALL OR megcore_alone)
  set(megcore_on_demand OFF)
else()
  set(megcore_on_demand ON)
endif()
