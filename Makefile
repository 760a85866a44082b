# The everyday commands. CMake does the building; BUILD and CMAKE_FLAGS choose another flavour.
BUILD ?= build
JOBS ?= $(shell nproc)
CMAKE_FLAGS ?=
# Slow checks take a sample of their cases; WHOLE=1 takes every case.
export DITFUSE_TEST_WHOLE = $(WHOLE)
# LONG=1 adds the programs that `make test` has no time for.
LONG ?= $(WHOLE)
# What `make test` builds. The targets that run a part of the tests narrow it.
TEST_TARGET = all
CONFIGURE_TESTS = cmake -S . -B $(BUILD) --log-level=WARNING -DDITFUSE_TESTS=ON $(CMAKE_FLAGS)
MAKEFLAGS += --no-print-directory

.PHONY: all setup demo test-programs test test-cases test-references test-python test-sanitize test-gpusim test-oracle \
	test-comfyui test-loops test-ffmpeg test-install test-aarch64 release-check install bench dist lint format clean
# `make -j setup test` must still install before it builds.
.NOTPARALLEL:

all:
	cmake -S . -B $(BUILD) --log-level=WARNING -DDITFUSE_TESTS=OFF $(CMAKE_FLAGS)
	cmake --build $(BUILD) -j $(JOBS)

setup:
	scripts/setup

demo: all
	scripts/demo $(BUILD)

test-programs:
	$(CONFIGURE_TESTS)
	cmake --build $(BUILD) -j $(JOBS) --target $(TEST_TARGET)

# CTest shows nothing of a skipped program's output, so the reasons come from its log.
test: test-programs
	ctest --test-dir $(BUILD) -j $(JOBS) --output-on-failure --no-tests=error $(if $(LONG),-C long) $(CTEST_FLAGS)
	@awk '/^[0-9]+\/[0-9]+ Test: / { test = $$3 } /^skipped: / && !seen[test $$0]++ { print test, $$0 }' \
		$(BUILD)/Testing/Temporary/LastTest.log

# The reference tests, on another folder of cases laid out like tests/fixtures.
test-cases:
	@test -d "$(CASES)" || { echo "usage: make test-cases CASES=FOLDER" >&2; exit 2; }
	scripts/wild-forms "$(CASES)" $(BUILD)
	DITFUSE_TEST_CASES="$$(realpath "$(CASES)")" DITFUSE_TEST_FORMS=$(abspath $(BUILD))/forms \
		$(MAKE) test CTEST_FLAGS='-C cases -R _cases$$'

test-references:
	$(MAKE) test TEST_TARGET=test_pipeline_references CTEST_FLAGS='-C references -R ^pipeline_references$$'

test-python:
	scripts/test-python $(if $(WHOLE),--whole)

# On the wheel that test-python built last.
test-comfyui:
	$(CONFIGURE_TESTS)
	cmake --build $(BUILD) -j $(JOBS) --target gpusim
	scripts/test-comfyui $(BUILD)

# Generated kernels are never instrumented, so this shares the plain build's cache of them. WHOLE=1
# takes every program here, but still a sample of each sweep. GOAL=test-programs only builds them.
test-sanitize:
	$(MAKE) $(or $(GOAL),test) WHOLE= LONG=$(WHOLE) BUILD=build-sanitize \
		$(if $(WHOLE),,TEST_TARGET=sanitized_tests CTEST_FLAGS='-L sanitized') \
		CMAKE_FLAGS='$(CMAKE_FLAGS) -DDITFUSE_SANITIZE=ON -DDITFUSE_SANITIZE_QUICKLY=$(if $(WHOLE),OFF,ON) -DDITFUSE_TEST_CACHE=$(abspath $(BUILD))/test-cache'

# The CUDA tests on the simulator, as several cards. CASES is optional, as above.
test-gpusim:
	$(if $(CASES),DITFUSE_TEST_CASES="$$(realpath "$(CASES)")") $(MAKE) test \
		CTEST_FLAGS='-C $(if $(WHOLE),whole_)matrix -R "^matrix_|^gpusim_libraries_real"'

test-oracle:
	$(CONFIGURE_TESTS)
	cmake --build $(BUILD) -j $(JOBS) --target gpusim
	scripts/test-oracle $(BUILD)

test-loops:
	$(CONFIGURE_TESTS)
	cmake --build $(BUILD) -j $(JOBS) --target write_cubins
	scripts/test-loops $(BUILD)

test-ffmpeg:
	scripts/test-ffmpeg $(BUILD)

test-install: dist
	scripts/test-install

# The portable kernels and whole jobs, cross-built and run under qemu-user.
test-aarch64:
	cmake -S . -B build-aarch64 --log-level=WARNING -DCMAKE_TOOLCHAIN_FILE=$(CURDIR)/cmake/aarch64.cmake -DDITFUSE_TESTS=ON -DDITFUSE_WERROR=ON
	cmake --build build-aarch64 -j $(JOBS) --target core_tests
	ctest --test-dir build-aarch64 -j $(JOBS) --output-on-failure --no-tests=error -L core

# Every check at its full extent. .ci/run has the part that fits its time.
release-check:
	scripts/release-check $(CASES)

install: all
	cmake --install $(BUILD) $(if $(PREFIX),--prefix "$(PREFIX)")

bench: all
	scripts/bench $(BUILD) $(ONLY)

dist:
	JOBS=$(JOBS) scripts/dist

lint:
	scripts/lint $(if $(WHOLE),--all) $(LINT_FLAGS)

format:
	git ls-files -z --cached --others --exclude-standard '*.c' '*.h' '*.cu' '*.cuh' ':!tests/fixtures/release' \
		| xargs -0 clang-format -i

clean:
	rm -rf build build-*/
