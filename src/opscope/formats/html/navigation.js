// Moves between the parts of the page, so that the browser's Back and Forward work.

// What a link can lead to, by a table's name or a view's title. Each has an element, and may have a view object.
const targets = new Map();
// In a notebook, the page is a frame, and must leave the notebook's history alone.
const hasHistory = window === window.top;
// The places that the user has been to. Each entry of the browser's history has a position in this list.
const places = [];

function goTo(element) {
  (element.closest(".table") ?? element).scrollIntoView();
  element.focus({ preventScroll: true });
}

function notePlace(position) {
  places[position] = { profile: shownProfile, scrollY: window.scrollY, focused: document.activeElement };
}

let currentPlace = 0;

// Shows the profile if one is given, calls `act` with the target's view, and goes to the target.
function navigate(name, profile, act) {
  notePlace(currentPlace);
  if (profile) showProfile(profile);
  const { element, view } = targets.get(name);
  if (hasHistory) {
    window.history.replaceState(currentPlace, "");
    currentPlace = places.length;
    window.history.pushState(currentPlace, "", `#${element.closest("[id]").id}`);
  }
  act?.(view);
  goTo(element);
}

window.onpopstate = ({ state }) => {
  const place = places[state];
  if (!place) return;
  notePlace(currentPlace);
  currentPlace = state;
  showProfile(place.profile);
  place.focused.focus({ preventScroll: true });
  window.scrollTo(0, place.scrollY);
};

function showNavigation() {
  const nav = document.querySelector("nav");
  nav.replaceChildren();
  for (const section of document.querySelectorAll("section")) {
    const title = section.firstChild.textContent;
    add(nav, "a", { href: `#${section.id}`, textContent: title }).onclick = (event) => {
      event.preventDefault();
      navigate(title);
    };
  }
}
