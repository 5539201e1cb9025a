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

func main() {
	nginx := flag.String("nginx", "", "make the nginx image from the packages unpacked in this directory")
	postgresql := flag.String("postgresql", "", "make the PostgreSQL image from the packages unpacked in this directory")
	program := flag.String("program", "", "make an image of this static executable")
	node := flag.String("node", "", "make the image of a node from this atoll")
	certificates := flag.String("certificates", "", "for a node, the directory in which ca-certificates is unpacked")
	name := flag.String("name", "", "name of the program's image")
	format := flag.String("format", string(images.OCI), "oci, docker or both")
	compression := flag.String("compression", string(images.Plain), "plain, gzip or zstd")
	output := flag.String("o", "", "archive to write")
	flag.Parse()
	log.SetFlags(0)

	image, err := build(*nginx, *postgresql, *program, *node, *certificates, *name)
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

func build(nginx, postgresql, program, node, certificates, name string) (images.Image, error) {
	switch {
	case node != "" && nginx+postgresql+program == "":
		return images.Node(node, debian.Packages(certificates))
	case nginx != "" && postgresql+program+name == "":
		return images.Nginx(debian.Packages(nginx))
	case postgresql != "" && nginx+program+name == "":
		return images.PostgreSQL(debian.Packages(postgresql))
	case program != "" && nginx+postgresql == "":
		return images.FromProgram(name, program)
	default:
		return images.Image{}, errors.New("give -nginx, or -postgresql, or -node and -certificates, or -program and -name")
	}
}
