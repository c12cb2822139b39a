// Package adopt turns what manifests ask of cert-manager into declarations for Graft.
package adopt

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"graft.sh/graft/internal/cli/manifest"
	"graft.sh/graft/internal/jsontree"
)

const (
	group = "cert-manager.io"
	// The annotations by which an object asks for a caBundle. They hold NAMESPACE/NAME.
	injectFromCertificate = group + "/inject-ca-from"
	injectFromSecret      = group + "/inject-ca-from-secret"
)

// An object is one of the input.
type object struct {
	manifest.Object
	tree *jsontree.Node
}

func (o *object) String() string {
	return o.Kind.Kind + " " + strings.TrimPrefix(o.Namespace+"/"+o.Name, "/")
}

func (o *object) isCertManagers() bool { return strings.HasSuffix("."+o.Kind.Group, "."+group) }

// isOutsideIssuer reports whether an object is an issuer such as ACME or Vault, or that of a CA which none of some objects makes.
func (o *object) isOutsideIssuer(among []manifest.Object) bool {
	spec := o.tree.Get("spec")
	makesItsCA := func(other manifest.Object) bool {
		return other.Kind.Kind == "Certificate" &&
			jsontree.Literal(other.JSON).At("spec", "secretName").Str() == spec.At("ca", "secretName").Str()
	}
	return o.isCertManagers() && strings.HasSuffix(o.Kind.Kind, "Issuer") && !spec.Get("selfSigned").Exists() &&
		!slices.ContainsFunc(among, makesItsCA)
}

func (o *object) annotation(key string) string {
	return o.tree.At("metadata", "annotations", key).Str()
}

// A certificate is a Certificate.
type certificate struct {
	*object
	// root is the Certificate whose key signs this one, or nil.
	root *certificate
	// isRoot is set if an Issuer signs with it. That, and not isCA, makes it one.
	isRoot bool
}

func (c *certificate) spec(path ...string) *jsontree.Node { return c.tree.Get("spec").At(path...) }

func (c *certificate) secret() string { return c.spec("secretName").Str() }

func (c *certificate) isForClients() bool {
	return slices.ContainsFunc(c.spec("usages").Items(), func(usage *jsontree.Node) bool { return usage.Str() == "client auth" })
}

// descendsFrom reports whether a client that trusts another certificate's ca.crt trusts this one.
func (c *certificate) descendsFrom(other *certificate) bool {
	for depth := 0; c != nil && depth < maxChain; c, depth = c.root, depth+1 {
		if c == other {
			return true
		}
	}
	return false
}

// top returns the certificate at the top of its chain, which may be itself.
func (c *certificate) top() *certificate {
	for depth := 0; c.root != nil && depth < maxChain; depth++ {
		c = c.root
	}
	return c
}

const maxChain = 16

// service returns the one that the dnsNames name, and the names that Graft's certificate will lack.
func (c *certificate) service() (service string, lost []string, _ error) {
	for _, item := range c.spec("dnsNames").Items() {
		labels := strings.SplitN(item.Str(), ".", 4)
		isOfService := labels[0] != "localhost" && labels[0] != "*" &&
			(len(labels) < 2 || labels[1] == c.Namespace) && (len(labels) < 3 || labels[2] == "svc")
		if service = cmp.Or(service, labels[0]); !isOfService || labels[0] != service {
			return "", nil, fmt.Errorf("its name %q is not that of one Service in %s, and Graft issues no other", item.Str(), c.Namespace)
		}
		if len(labels) == 4 && labels[3] != "cluster.local" {
			lost = append(lost, item.Str())
		}
	}
	switch {
	case service == "" && c.isForClients():
		return "", nil, errors.New("it is a client's, for mutual TLS, and Graft issues certificates only for Services")
	case service == "":
		return "", nil, errors.New("it names no Service in its dnsNames")
	case validation.IsDNS1123Label(service) != nil:
		return "", nil, fmt.Errorf("no Service can have the name %q", service)
	default:
		return service, lost, nil
	}
}

// unsupported says what else the Certificate asks for that Graft cannot give, or "".
func (c *certificate) unsupported() string {
	for _, field := range []string{"keystores", "additionalOutputFormats", "ipAddresses", "uris", "emailAddresses", "otherNames"} {
		if len(c.spec(field).Children()) > 0 {
			return "it has " + field + ", and Graft writes only PEM, for the names of a Service"
		}
	}
	if c.spec("privateKey", "encoding").Str() == "PKCS8" {
		return "its key must be in PKCS#8, and Graft writes PKCS#1"
	}
	return ""
}

// refersTo reports whether a value names a Secret as a Pod does that mounts it, or as a custom resource does.
func refersTo(value *jsontree.Node, secret string) bool {
	return slices.ContainsFunc(value.Children(), func(kid *jsontree.Node) bool {
		if kid.Kind() != jsontree.String {
			return kid.Key() != "metadata" && refersTo(kid, secret)
		}
		isReference := isForSecrets(kid) || (kid.Key() == "name" && isForSecrets(value))
		isSetting := value.Key() == "args" || value.Key() == "command" || kid.Key() == "value"
		last := kid.Str()[strings.LastIndexAny(kid.Str(), "=/")+1:]
		return (isReference && kid.Str() == secret) || (isSetting && last == secret && !strings.HasPrefix(kid.Str(), "/"))
	})
}

// isForSecrets goes by the name of a field, or of the list that an item is in.
func isForSecrets(value *jsontree.Node) bool {
	key := strings.ToLower(cmp.Or(value.Key(), value.Parent().Key()))
	return strings.Contains(key, "secret") || key == "credentialname" || strings.HasSuffix(key, "certificaterefs")
}

// namesIssuer reports whether a value refers to an issuer, as an operator's resource does that makes Certificates of its own.
func namesIssuer(value *jsontree.Node) bool {
	isReference := slices.Contains([]string{"Issuer", "ClusterIssuer"}, value.Get("kind").Str()) && value.Get("name").Str() != "" &&
		cmp.Or(value.Get("group").Str(), group) == group
	return isReference || slices.ContainsFunc(value.Children(), namesIssuer)
}

func usesCSIDriver(value *jsontree.Node) bool {
	return strings.HasSuffix(value.At("csi", "driver").Str(), "csi."+group) || slices.ContainsFunc(value.Children(), usesCSIDriver)
}
