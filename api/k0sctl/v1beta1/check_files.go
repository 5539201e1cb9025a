package v1beta1

import (
	"fmt"
	"path"
	"strconv"
	"strings"

	"atoll.dev/atoll/api/yamldoc"
)

func (c hostChecker) checkFile(at yamldoc.Path, f *File) {
	inline := c.node.Has(at.Key("data"))
	switch {
	case f.Src != "" && f.Data != "":
		c.invalid(at.Key("data"), "the file has src too; keep one of them")
	case f.Src == "" && !inline && !c.node.Rejected(at.Key("data")):
		c.invalid(at.Key("src"), `is required; give a local path, a glob or a URL, or the content as "data"`)
	case f.Src == "" && f.Dst == "":
		c.invalid(at.Key("dst"), "is required with data; give the file's name on the host")
	case f.IsURL():
		if u := c.checkURL(at.Key("src"), f.Src); u != nil && f.Dst == "" && namesDirectory(u.Path) {
			c.invalid(at.Key("dst"), "is required, as the URL ends in no file name; give the file's name on the host")
		}
	}
	switch {
	case f.Dst != "" && namesDirectory(f.Dst):
		c.invalid(at.Key("dst"), `names a directory; give it as "dstDir", or add the file's name`)
	case path.IsAbs(f.Dst) && f.DstDir != "" && path.Dir(f.Dst) != path.Clean(f.DstDir):
		c.invalid(at.Key("dst"), "is an absolute path outside dstDir; remove dstDir, or give only the file's name here")
	}
	c.oneLine(at.Key("dst"), f.Dst)
	c.oneLine(at.Key("dstDir"), f.DstDir)
	c.word(at.Key("user"), f.User)
	c.word(at.Key("group"), f.Group)
	if strings.Contains(f.User, ":") {
		c.invalid(at.Key("user"), `holds a group; move the part after ":" to the key "group"`)
	}
	f.Perm = c.perm(at.Key("perm"), f.Perm)
	f.DirPerm = c.perm(at.Key("dirPerm"), f.DirPerm)
}

func namesDirectory(file string) bool {
	_, name := path.Split(file)
	return name == "" || name == "." || name == ".." || file == "~"
}

// perm reads a mode. A bare number with no leading zero is octal to a person
// and decimal to a program that wrote the file, so it must make sense in just one way.
func (c hostChecker) perm(at yamldoc.Path, written Perm) Perm {
	const bits = 12
	text := strings.ToLower(strings.TrimSpace(string(written)))
	if text == "" {
		return ""
	}
	octal, octalErr := strconv.ParseUint(strings.TrimPrefix(text, "0o"), 8, bits)
	decimal, decimalErr := strconv.ParseUint(text, 10, bits)
	asOctal := octalErr == nil && usualMode(octal)
	asDecimal := decimalErr == nil && text[0] != '0' && decimal <= 0o777 && usualMode(decimal)
	switch {
	case octalErr == nil && text[0] == '0':
	case asOctal && asDecimal && !c.node.Quoted(at):
		c.invalid(at, "%s could be octal or decimal; write %s or %s", text, permOf(octal), permOf(decimal))
	case asDecimal && !asOctal:
		c.notice(at, "%s is taken as the decimal form of %s; write that to confirm", text, permOf(decimal))
		return permOf(decimal)
	case octalErr != nil:
		c.invalid(at, "%s is not a file mode; write it in octal, such as 0644", quote(string(written)))
	case !asOctal && !c.node.Quoted(at):
		c.invalid(at, "%s is an odd mode in octal and in decimal; write it in octal with a leading zero, such as 0644", text)
	}
	return permOf(octal)
}

func permOf(mode uint64) Perm { return Perm(fmt.Sprintf("0%03o", mode)) }

// usualMode holds if the owner can read, no one may do more than those before
// them, and whoever can write can read.
func usualMode(mode uint64) bool {
	const read, write = 4, 2
	owner, group, other := mode>>6&7, mode>>3&7, mode&7
	blind := func(rights uint64) bool { return rights&(read|write) == write }
	return owner&read != 0 && group&^owner == 0 && other&^group == 0 && !blind(group) && !blind(other)
}
