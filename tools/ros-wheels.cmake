# The ROS wheels' Python generator targets name an include folder that they do not ship.
function(polydex_clear_missing_includes)
  get_directory_property(targets IMPORTED_TARGETS)
  list(FILTER targets INCLUDE REGEX "__rosidl_generator_py$")
  foreach(target ${targets})
    set_target_properties(${target} PROPERTIES INTERFACE_INCLUDE_DIRECTORIES "")
  endforeach()
endfunction()
cmake_language(DEFER CALL polydex_clear_missing_includes)

# Hundreds of generated files include the same headers, so each library is compiled as one file.
function(polydex_unite_sources)
  get_directory_property(targets BUILDSYSTEM_TARGETS)
  set_target_properties(${targets} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  # The code only hands buffers to the middleware, so optimising it gains nothing.
  set_property(TARGET ${targets} APPEND PROPERTY COMPILE_OPTIONS -O0 -w)
  foreach(target ${targets})
    get_target_property(sources ${target} SOURCES)
    list(FILTER sources INCLUDE REGEX "__description\\.c$")  # their static names clash
    set_source_files_properties(${sources} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
  endforeach()
  # In one file, this one's templates would be used before they are specialised.
  set(apart ${PROJECT_NAME}__rosidl_typesupport_introspection_cpp)
  set_target_properties(${apart} PROPERTIES UNITY_BUILD OFF)
  target_precompile_headers(${apart} PRIVATE <algorithm> <array> <memory> <string> <vector>)
endfunction()
cmake_language(DEFER CALL polydex_unite_sources)
