cmake_minimum_required(VERSION 3.18)
project(deepprof LANGUAGES C ASM)

set(ARCH native/arch/${CMAKE_SYSTEM_PROCESSOR})
if(NOT CMAKE_SYSTEM_NAME STREQUAL "Linux" OR NOT IS_DIRECTORY ${CMAKE_SOURCE_DIR}/${ARCH})
  message(FATAL_ERROR "deepprof runs on Linux on x86-64 and AArch64, and this is "
                      "${CMAKE_SYSTEM_NAME} on ${CMAKE_SYSTEM_PROCESSOR}.")
endif()

option(DEEPPROF_WERROR "Treat warnings as errors" OFF)

# Hooks run between any two functions of the program, so the runtime may touch no vector register.
# Its watcher thread has no thread-local storage, where the stack protector keeps its canary.
set(RUNTIME_OPTIONS -O2 -mgeneral-regs-only -fno-stack-protector -U_FORTIFY_SOURCE
    -fasynchronous-unwind-tables -fno-strict-aliasing
    -Wall -Wextra -Wshadow -Wconversion -Wstrict-prototypes)
# `rep stos` takes as long to clear a small struct as a whole hook should.
include(CheckCCompilerFlag)
check_c_compiler_flag(-mstringop-strategy=unrolled_loop CAN_AVOID_REP)
if(CAN_AVOID_REP)
  list(APPEND RUNTIME_OPTIONS -mstringop-strategy=unrolled_loop)
endif()
set(FIRST_GLIBC 2.2.5)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL "aarch64")
  list(APPEND RUNTIME_OPTIONS -mno-outline-atomics)
  set(FIRST_GLIBC 2.17)
endif()

file(GLOB SOURCES CONFIGURE_DEPENDS native/base/*.c native/patch/*.c native/unwind/*.c native/tree/*.c
  native/hooks/*.c native/session/*.c native/arch/*.c ${ARCH}/*.c ${ARCH}/*.S)
set_source_files_properties(native/base/bytes.c PROPERTIES COMPILE_OPTIONS -fno-lto)
add_library(deepprof SHARED ${SOURCES})
add_library(static_parts OBJECT ${SOURCES})
foreach(RUNTIME deepprof static_parts)
  set_target_properties(${RUNTIME} PROPERTIES
    C_STANDARD 11 C_VISIBILITY_PRESET hidden POSITION_INDEPENDENT_CODE ON)
  target_include_directories(${RUNTIME} PRIVATE native ${ARCH})
  target_compile_definitions(${RUNTIME} PRIVATE _GNU_SOURCE)
  target_compile_options(${RUNTIME} PRIVATE
    "$<$<COMPILE_LANGUAGE:C>:${RUNTIME_OPTIONS}>" $<$<BOOL:${DEEPPROF_WERROR}>:-Werror>)
endforeach()

# A root's entry and exit pass through many small files.
include(CheckIPOSupported)
check_ipo_supported(RESULT CAN_INLINE_ACROSS_FILES LANGUAGES C)
set_target_properties(deepprof PROPERTIES INTERPROCEDURAL_OPTIMIZATION ${CAN_INLINE_ACROSS_FILES})
target_link_options(deepprof PRIVATE "LINKER:-z,initfirst,-z,now,-z,nodelete,-z,defs,--no-as-needed")

file(WRITE ${CMAKE_BINARY_DIR}/old_glibc.map "GLIBC_${FIRST_GLIBC} { global: *; };\n")
foreach(OLD IN ITEMS "pthread;0;LIBPTHREAD" "dl;2;LIBDL")
  list(POP_FRONT OLD NAME VERSION MACRO)
  add_library(old_${NAME} SHARED native/linking/old_glibc.c)
  set_target_properties(old_${NAME} PROPERTIES OUTPUT_NAME ${NAME} SOVERSION ${VERSION}
    LIBRARY_OUTPUT_DIRECTORY old_glibc)
  target_compile_definitions(old_${NAME} PRIVATE ${MACRO})
  target_link_options(old_${NAME} PRIVATE
    -nostdlib "LINKER:--version-script,${CMAKE_BINARY_DIR}/old_glibc.map")
  target_link_libraries(deepprof PRIVATE old_${NAME})
endforeach()
set_target_properties(deepprof PROPERTIES SKIP_BUILD_RPATH ON)

# One object, whose only names are the exports: no name of the program's can clash with it.
target_compile_definitions(static_parts PRIVATE LINKED_STATICALLY=1)
target_compile_options(static_parts PRIVATE -g0)
set_target_properties(static_parts PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
add_custom_command(OUTPUT libdeepprof.a COMMAND_EXPAND_LISTS
  DEPENDS static_parts $<TARGET_OBJECTS:static_parts> native/linking/static.ld
  COMMAND ${CMAKE_LINKER} -r -T ${CMAKE_SOURCE_DIR}/native/linking/static.ld -o deepprof.o
          $<TARGET_OBJECTS:static_parts>
  COMMAND ${CMAKE_OBJCOPY} --wildcard --keep-global-symbol=deepprof_* deepprof.o
  COMMAND ${CMAKE_AR} rcs libdeepprof.a deepprof.o
  VERBATIM)
add_custom_target(archive ALL DEPENDS libdeepprof.a)

add_library(idle OBJECT native/linking/idle.S)

if(SKBUILD)
  find_package(Python REQUIRED COMPONENTS Interpreter)
  set(DECLARE ${CMAKE_SOURCE_DIR}/scripts/declare.py ${CMAKE_SOURCE_DIR}/native/base/format.h)
  add_custom_command(OUTPUT declarations.py DEPENDS ${DECLARE}
    COMMAND Python::Interpreter ${DECLARE} declarations.py VERBATIM)
  add_custom_target(declarations ALL DEPENDS declarations.py)
  install(FILES ${CMAKE_BINARY_DIR}/declarations.py DESTINATION deepprof/record)
endif()

install(TARGETS deepprof DESTINATION deepprof/record)
install(FILES ${CMAKE_BINARY_DIR}/libdeepprof.a DESTINATION deepprof/record)
install(FILES $<TARGET_OBJECTS:idle> DESTINATION deepprof/record RENAME deepprof_idle.o)
install(FILES native/include/deepprof.h DESTINATION deepprof/record/include)
