# The plugins whose runtimes have their headers here.

megcore_find_files(sources *.c ${PLUGIN_FOLDERS})
add_library(megcore_plugin_parts STATIC EXCLUDE_FROM_ALL ${sources})
megcore_set_options(megcore_plugin_parts)

# Builds devices/NAME, with any further sources, beside the library.
function(megcore_add_plugin name)
  megcore_find_files(sources *.c devices/${name})
  add_library(megcore_${name} MODULE ${sources} ${ARGN})
  megcore_set_options(megcore_${name})
  target_link_libraries(megcore_${name} PRIVATE megcore_plugin_parts)
  target_link_options(megcore_${name} PRIVATE -fno-fast-math -Wl,--as-needed)
  set_target_properties(megcore_${name} PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON
    LIBRARY_OUTPUT_DIRECTORY "$<TARGET_FILE_DIR:megcore_shared>/megcore")
  if(MEGCORE_INSTALL)
    install(TARGETS megcore_${name} DESTINATION lib/megcore)
  endif()
endfunction()

# Adds a C file with the text of OpenCL C files to `texts`.
function(megcore_embed_opencl name)
  # A Bazel label such as //hal/layout:job.h is a path from the top.
  list(TRANSFORM ARGN PREPEND "devices/opencl/" REGEX "^[^/]" OUTPUT_VARIABLE files)
  list(TRANSFORM files REPLACE "^//(.*):" "\\1/")
  set(output "${PROJECT_BINARY_DIR}/${name}_source.c")
  add_custom_command(OUTPUT "${output}"
    COMMAND sh devices/opencl/embed.sh ${name}_source "${output}" ${files}
    DEPENDS devices/opencl/embed.sh ${files}
    WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}" VERBATIM)
  set(texts ${texts} "${output}" PARENT_SCOPE)
endfunction()

function(megcore_add_opencl)
  find_package(OpenCL QUIET)
  if(NOT OpenCL_FOUND)
    megcore_lacks(OPENCL "OpenCL's headers and loader")
    return()
  endif()
  megcore_read_lists(devices/opencl/BUILD PRELUDE WITH_PRELUDE WITHOUT_PRELUDE)
  set(texts "")
  foreach(name IN LISTS WITH_PRELUDE)
    megcore_embed_opencl(${name} ${PRELUDE} kernels/${name}.cl)
  endforeach()
  foreach(name IN LISTS WITHOUT_PRELUDE)
    megcore_embed_opencl(${name} kernels/${name}.cl)
  endforeach()
  megcore_add_plugin(opencl ${texts})
  target_link_libraries(megcore_opencl PRIVATE OpenCL::OpenCL)
endfunction()

function(megcore_add_vulkan)
  find_package(Vulkan QUIET)
  # Only CMake 3.23 and later tell the version.
  if(Vulkan_FOUND)
    file(STRINGS "${Vulkan_INCLUDE_DIRS}/vulkan/vulkan_core.h" is_recent REGEX "^#define VK_VERSION_1_3 ")
  endif()
  if(NOT Vulkan_FOUND OR NOT is_recent)
    megcore_lacks(VULKAN "Vulkan's loader, and its headers of version 1.3 or later")
    return()
  endif()
  megcore_add_plugin(vulkan)
  target_link_libraries(megcore_vulkan PRIVATE Vulkan::Vulkan)
endfunction()

megcore_optional_part(OPENCL "the OpenCL plugin")
if(MEGCORE_OPENCL)
  megcore_add_opencl()
endif()

megcore_optional_part(VULKAN "the Vulkan plugin")
if(MEGCORE_VULKAN)
  megcore_add_vulkan()
endif()
