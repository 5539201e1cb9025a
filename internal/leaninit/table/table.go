// Package table says which packages each program in the executable needs, in a text that the linker can take as a flag.
// It runs before most of the standard library is ready, and so imports little.
package table

import (
	"sort"
	"strconv"
	"strings"
)

// Daemon stands for the commands `controller` and `worker`. Every other program goes by the name that it is started under.
const Daemon = "atoll-daemon"

// Table is the programs' names, each with a comma behind it, and then one entry for each package, in ascending order.
// An entry is the package's Key, and a bit for each program that needs it, both in hexadecimal.
type Table string

const (
	keyDigits, maskDigits = 12, 4
	entryDigits           = keyDigits + maskDigits
	// MostPrograms is how many bits an entry has.
	MostPrograms = 4 * maskDigits
)

// Key is 48 bits of the path's FNV-1a hash.
func Key(importPath string) string {
	hash := uint64(14695981039346656037)
	for i := range len(importPath) {
		hash = (hash ^ uint64(importPath[i])) * 1099511628211
	}
	return hex(hash^hash>>48, keyDigits)
}

func hex(value uint64, digits int) string {
	return strconv.FormatUint(value&(1<<(4*digits)-1)|1<<(4*digits), 16)[1:]
}

// New makes a table of the masks by key. A mask's lowest bit is the first program's.
func New(programs []string, masks map[string]uint64) Table {
	var entries []string
	for key, mask := range masks {
		entries = append(entries, key+hex(mask, maskDigits))
	}
	sort.Strings(entries)
	return Table(strings.Join(programs, ",") + "," + strings.Join(entries, ""))
}

// Needs is the part of a table that is about one program.
type Needs struct {
	entries string
	bit     uint64
}

// Of returns false for a program that the table does not know.
func (t Table) Of(program string) (Needs, bool) {
	names := strings.Split(string(t), ",")
	for i, name := range names[:len(names)-1] {
		if name == program {
			return Needs{names[len(names)-1], 1 << i}, true
		}
	}
	return Needs{}, false
}

// Has reports whether the program needs a package, and whether the table knows that package at all.
func (n Needs) Has(importPath string) (needed, known bool) {
	key := Key(importPath)
	i, found := sort.Find(len(n.entries)/entryDigits, func(i int) int { return strings.Compare(key, n.entries[i*entryDigits:][:keyDigits]) })
	if !found {
		return false, false
	}
	mask, err := strconv.ParseUint(n.entries[i*entryDigits+keyDigits:][:maskDigits], 16, 64)
	return mask&n.bit != 0, err == nil
}
