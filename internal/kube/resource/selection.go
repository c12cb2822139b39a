package resource

import "graft.sh/graft/internal/jsontree"

// A Selection is some of the objects of one resource. A field that is empty leaves none out.
type Selection struct {
	Resource        Name
	Namespace, Name string
	// Labels is a label selector.
	Labels string
	// Optional takes a resource that is not installed for one with no objects.
	Optional bool
	// Version is the one to read a custom resource in, if not the preferred one.
	Version string
	// Fields, in a question, are the parts of each object that the answer must have.
	Fields jsontree.Mask
	// Holding, in a question for a list, is a string that each wanted object has somewhere.
	Holding string
}

// MayHold reports whether the selection takes in a namespace and a name. Either may be empty, for any.
func (s Selection) MayHold(namespace, name string) bool {
	return (s.Namespace == "" || namespace == "" || s.Namespace == namespace) && (s.Name == "" || name == "" || s.Name == name)
}

func (s Selection) String() string {
	text := s.Resource.String()
	if s.Name != "" {
		text += " named " + s.Name
	}
	if s.Labels != "" {
		text += " labelled " + s.Labels
	}
	if s.Namespace != "" {
		text += " in " + s.Namespace
	}
	return text
}
