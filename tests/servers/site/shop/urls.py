"""The page's view, beside the arrangements that it warns of."""

from types import SimpleNamespace

from bot import run, store
from django.db import transaction
from django.http import JsonResponse
from django.urls import path
from llm import die_once

from shop.models import Order
from shop.views import buy, order


def signed_in(view):
    def middleware(request):
        request.user = SimpleNamespace(pk=7, is_authenticated=True)
        return view(request)

    return middleware


def unkeyed(turn, item):
    Order.objects.create(item=item)


def turn_in_atomic(request, chat, id):
    run(chat, 7, id, unkeyed, request.POST["text"])
    die_once(request.POST["text"])
    return JsonResponse({})


@transaction.non_atomic_requests
def atomic_in_turn(request, chat, id):
    run(chat, 7, id, transaction.atomic(unkeyed), request.POST["text"])
    return JsonResponse({})


def step_in_atomic(request, chat, id):
    run(chat, 7, id, order, request.POST["text"])
    return JsonResponse({})


def post(request, chat, id):
    transaction.on_commit(lambda: store.post(chat, request.POST["text"], user=7, id=id))
    if request.POST["text"] == "bad":
        raise ValueError
    return JsonResponse({})


urlpatterns = [
    path(f"{view.__name__}/<chat>/<id>", view)
    for view in (buy, turn_in_atomic, atomic_in_turn, step_in_atomic, post)
]
