package export

// The grammar of image names, as container runtimes read them.
const (
	hostPattern       = `([a-zA-Z0-9]([a-zA-Z0-9-]*[a-zA-Z0-9])?(\.[a-zA-Z0-9]([a-zA-Z0-9-]*[a-zA-Z0-9])?)*|\[[a-fA-F0-9:]+\])(:[0-9]+)?`
	repositoryPattern = `[a-z0-9]+(([._/]|__|-+)[a-z0-9]+)*`
	versionPattern    = `(:\w[\w.-]{0,127})?(@(sha256:[a-f0-9]{64}|sha384:[a-f0-9]{96}|sha512:[a-f0-9]{128}))?`
)

// parseImage is [image.Parse]. It gives a map of registry, repository, tag, digest and version, which
// are all empty for what is not a name.
func parseImage(name code) code {
	return pipe("it", dyn(name),
		// The registry as it is written, and the rest.
		"[string(it.find('^(localhost|[^/]*[.:A-Z][^/]*)/')), string(it)]",
		"[it[0] in ['', 'index.docker.io/'] ? 'docker.io' : it[0].replace('/', ''), it[1].substring(size(it[0])), it[1]]",
		// The registry, the repository, the version, and the name as it is written.
		"[it[0], it[1].find('^[^:@]*'), it[1].find('[:@].*$'), it[2], it[1]]",
		"[it[0], (it[0] == 'docker.io' && !it[4].contains('/') ? 'library/' : '') + it[1], it[2], it[3]]",
		choose(and(
			codef("it[0].matches(%s)", quote("^"+hostPattern+"$")),
			codef("it[1].matches(%s)", quote("^"+repositoryPattern+"$")), "size(it[1]) <= 255",
			codef("it[2].matches(%s)", quote("^"+versionPattern+"$")), `!it[3].matches('^[a-f0-9]{64}$|\\n')`,
		), "it", "['', '', '']"),
		"{'registry': it[0].lowerAscii(), 'repository': it[1], 'version': it[2], "+
			"'tag': it[2].find('^:[^@]*').replace(':', ''), 'digest': it[2].find('@.*').replace('@', '')}")
}

// imageParts is the function image of a policy's expressions.
func imageParts(name code) code {
	return parseImage(name) + ".transformMap(part, text, part != 'version', text)"
}
