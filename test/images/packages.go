package images

import (
	"path"
	"strings"

	"atoll.dev/atoll/hack/debian"
)

// applets are the BusyBox commands that get a name of their own. wget is not one: the static build
// crashes when it looks up a name.
const applets = "sh awk cat chmod cp date dd df echo env false find grep head hostname id ip kill ln ls mkdir mount mv " +
	"nc netstat nslookup ping printf ps rm sed sleep stat tail tar tee test timeout touch true uname wc"

// program adds the executable of that name, with its loader and libraries.
func (t tree) program(packages debian.Packages, at string) error {
	program, err := packages.Program(path.Base(at))
	if err != nil {
		return err
	}
	t.file(at, 0o755, program.Content)
	if program.LoaderPath != "" {
		t.file(program.LoaderPath, 0o755, program.Loader)
	}
	for name, library := range program.Libraries {
		t.file("/usr/lib/"+name, 0o644, library)
	}
	return nil
}

func (t tree) shell(packages debian.Packages) error {
	for applet := range strings.FieldsSeq(applets) {
		t.symlink("/bin/"+applet, "busybox")
	}
	return t.program(packages, "/bin/busybox")
}
