// Command image writes an image archive, of nginx, PostgreSQL, a node or a static program, without a registry.
package main

import (
	"errors"
	"flag"
	"log"
	"os"
	"path/filepath"

	"atoll.dev/atoll/hack/debian"
	"atoll.dev/atoll/test/images"
)

// source says what the image is made of.
type source struct{ nginx, postgresql, program, node, certificates, name string }

func main() {
	var s source
	flag.StringVar(&s.nginx, "nginx", "", "make the nginx image from the packages unpacked in this directory")
	flag.StringVar(&s.postgresql, "postgresql", "", "make the PostgreSQL image from the packages unpacked in this directory")
	flag.StringVar(&s.program, "program", "", "make an image of this static executable")
	flag.StringVar(&s.node, "node", "", "make the image of a node from this atoll")
	flag.StringVar(&s.certificates, "certificates", "", "for a node, the directory in which ca-certificates is unpacked")
	flag.StringVar(&s.name, "name", "", "name of the program's image")
	format := flag.String("format", string(images.OCI), "oci, docker or both")
	compression := flag.String("compression", string(images.Plain), "plain, gzip or zstd")
	output := flag.String("o", "", "archive to write")
	flag.Parse()
	log.SetFlags(0)

	image, err := s.build()
	if err != nil {
		log.Fatal(err)
	}
	if err := os.MkdirAll(filepath.Dir(*output), 0o755); err != nil {
		log.Fatal(err)
	}
	if err := images.WriteFile(*output, images.Format(*format), images.Compression(*compression), image); err != nil {
		log.Fatal(err)
	}
}

func (s source) build() (images.Image, error) {
	switch {
	case s.node != "" && s.nginx+s.postgresql+s.program == "":
		return images.Node(s.node, debian.Packages(s.certificates))
	case s.nginx != "" && s.postgresql+s.program+s.name == "":
		return images.Nginx(debian.Packages(s.nginx))
	case s.postgresql != "" && s.nginx+s.program+s.name == "":
		return images.PostgreSQL(debian.Packages(s.postgresql))
	case s.program != "" && s.nginx+s.postgresql == "":
		return images.FromProgram(s.name, s.program)
	default:
		return images.Image{}, errors.New("give -nginx, or -postgresql, or -node and -certificates, or -program and -name")
	}
}
