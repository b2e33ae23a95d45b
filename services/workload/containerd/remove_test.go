package containerd

import (
	"reflect"
	"slices"
	"testing"
)

func namesOf(images []Image) (names []string) {
	for _, image := range images {
		names = append(names, image.Name)
	}
	return names
}

func TestRemovingTakesWhatWasShownAndFreesItsSpace(t *testing.T) {
	n := newNode(t)
	kept, image := newImage("base", "kept"), newImage("base", "going")
	n.load(kept.oci(app))
	n.awaitImage(app, kept, true)
	without := n.settled()
	n.load(image.oci("someorg/going:1"))
	n.load(image.oci("someorg/going:2"))
	n.awaitImage("someorg/going:2", image, true)
	with := n.settled()

	const full = "docker.io/someorg/going"
	for _, step := range []struct {
		name string
		want []string
	}{
		{"someorg/going:1", []string{full + ":1"}},
		{full + ":2", []string{full + ":2", full + "@" + image.digest()}},
	} {
		n.awaitImage("someorg/going@"+image.digest(), image, true)
		asked := []string{step.name, "someorg/going", "Nonsense", image.id()}
		plan := must(n.Remove(t.Context(), asked, true))
		if !slices.Equal(namesOf(plan.Images), step.want) || !slices.Equal(plan.Unknown, asked[1:]) {
			t.Errorf("the plan for %s is %+v", step.name, plan)
		}
		if after := n.contents(); after != with {
			t.Errorf("a dry run changed\n%s\ninto\n%s", with, after)
		}
		if done := must(n.Remove(t.Context(), asked, false)); !reflect.DeepEqual(done, plan) {
			t.Errorf("%+v went, and %+v was shown", done, plan)
		}
		n.awaitGone(step.name)
		with = n.contents()
	}
	if with != without {
		t.Errorf("the node held\n%s\nand holds\n%s", without, with)
	}
	n.restart()
	n.awaitImage(app, kept, true)
	n.wantLost()
}

func TestAPulledImageCanBeRemovedToo(t *testing.T) {
	n := newNode(t)
	before := n.settled()
	must(n.Remove(t.Context(), []string{n.pull(newImage("a"))}, false))
	if after := n.contents(); after != before {
		t.Errorf("the node still holds\n%s", after)
	}
}

func TestRemovingATagLeavesWhatWasImportedByItsDigest(t *testing.T) {
	n := newNode(t)
	image := newImage("a")
	exact := "example.test/app@" + image.digest()
	n.load(image.oci(exact))
	n.load(image.oci(app))
	must(n.Remove(t.Context(), []string{app}, false))
	n.awaitGone(app)
	n.awaitImage(exact, image, true)
}
