// Package upstream holds the entry points of the large upstream programs that are linked into atoll.
// Only cmd/atoll imports them, so that every other package builds and tests in seconds.
// Each program has a package of its own, as a process initialises only what its package imports.
package upstream
