## The generated reference

# The tests that find these files stale also write them. The schemas come first, as the commands embed them.
.PHONY: reference
reference: .build/toolchain
	go test -vet=off ./internal/reference -run '^TestFilesAreCurrent$$' -update
	go test -vet=off ./internal/cli -run '^TestReferenceIsCurrent$$' -update
