package main

import (
	"bytes"
	"debug/buildinfo"
	"maps"
	"slices"
	"strings"

	"github.com/CycloneDX/cyclonedx-go"
)

// writeSBOM lists the modules that are linked into any of the programs. It has no time or serial number,
// which would differ from build to build.
func (r release) writeSBOM() error {
	component := func(kind cyclonedx.ComponentType, name, version string) cyclonedx.Component {
		purl := "pkg:golang/" + name + "@" + strings.ReplaceAll(version, "+", "%2B")
		return cyclonedx.Component{BOMRef: purl, Type: kind, Name: name, Version: version, PackageURL: purl}
	}
	linked := map[string]string{}
	for _, platform := range r.platforms {
		info, err := buildinfo.ReadFile(program(platform))
		if err != nil {
			return err
		}
		linked["stdlib"] = strings.TrimPrefix(info.GoVersion, "go")
		for _, dependency := range info.Deps {
			linked[dependency.Path] = dependency.Version
		}
	}
	var components []cyclonedx.Component
	for _, name := range slices.Sorted(maps.Keys(linked)) {
		components = append(components, component(cyclonedx.ComponentTypeLibrary, name, linked[name]))
	}
	graft := component(cyclonedx.ComponentTypeApplication, module, "v"+r.version)
	graft.Licenses = &cyclonedx.Licenses{{License: &cyclonedx.License{ID: license}}}
	bom := cyclonedx.NewBOM()
	bom.Metadata, bom.Components = &cyclonedx.Metadata{Component: &graft}, &components
	var text bytes.Buffer
	encoder := cyclonedx.NewBOMEncoder(&text, cyclonedx.BOMFileFormatJSON).SetPretty(true)
	if err := encoder.EncodeVersion(bom, cyclonedx.SpecVersion1_5); err != nil {
		return err
	}
	return write("graft.cdx.json", text.Bytes())
}
