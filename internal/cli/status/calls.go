package status

import (
	"context"
	"encoding/json"

	"graft.sh/graft/internal/control/target"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// checkCalls has the API server call an operator, where a read is enough for that. Its admission
// webhooks are left out: there is no telling what object they would accept.
func (in *inspection) checkCalls(ctx context.Context, c *Check) error {
	for _, t := range in.targets {
		if len(t.Slots) == 0 || t.Slots[0].Trial == "" {
			continue
		}
		path := t.Slots[0].Trial
		result := in.Client.Discovery().RESTClient().Get().AbsPath(path).Param("limit", "1").MaxRetries(0).Do(ctx)
		var list struct{ Items []json.RawMessage }
		body, _ := result.Raw() // its error is the one below
		switch err := result.Error(); {
		case apierrors.IsForbidden(err):
			return err
		case err != nil:
			c.failf(diagnose(err.Error()).reason, "reading %s, which needs %s: %v", path, t.Ref, err)
		case t.Kind == target.CRD && (json.Unmarshal(body, &list) != nil || len(list.Items) == 0):
			c.notef("not checked: the conversion of %s, since it has no object to try", t.Ref)
		default:
			c.notef("the API server answers %s", path)
		}
	}
	if len(c.Details) == 0 {
		c.notef("there is no conversion or aggregated API to try")
	}
	return nil
}
